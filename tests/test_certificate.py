"""The certificate, against exhaustive search."""

import json
import random
from itertools import combinations, product

import numpy as np
import pytest
import torch
import toy
from hypothesis import given
from hypothesis import strategies as st

import onfold
from onfold.geometry.worst_case import worst_margins
from onfold.lexicon.words import STOP_WORDS, apply_edits, change_limit, find_words, match_case

# Swaps that repair then acts on: a typo, leetspeak, and letters that could be rejoined into "bad".
LEXICON = {"hotel": ["awfull", "b4d"], "garden": ["b"], "meal": ["d"], "lovely": ["ugly"]}
WORDS = [*toy.PRAISE[1:], *toy.BLAME[1:], "hotel", "garden", "meal", "a", "the", "$meal", "Hotel!", "borring", "qzx"]


@pytest.fixture(scope="module")
def certified(plain, tmp_path_factory):
    lexicon = tmp_path_factory.mktemp("lexicon") / "table.json"
    lexicon.write_text(json.dumps(LEXICON))
    options = {"lexicon": lexicon, "settings": toy.QUICK["word-model"]}
    return onfold.fit(plain, toy.rows(400), defense="repair+windows+word-projection+word-model", **options)


def every_attack(guard, text):
    words = [word for word in find_words(text) if word.text.lower() not in STOP_WORDS]
    swaps = [
        [w._replace(text=match_case(new, w.text)) for new in guard.word_model.synonyms(w.text.lower())] for w in words
    ]
    for count in range(change_limit(len(find_words(text))) + 1):
        for chosen in combinations(swaps, count):
            yield from (apply_edits(text, edits) for edits in product(*chosen))


@pytest.mark.parametrize("bound", [0.05, 1.0])
def test_a_text_is_certified_only_if_no_attack_can_leave_it_to_the_encoder(certified, bound):
    certified.word_model.bound.fill_(bound)
    rng, outcomes = random.Random(0), []
    for text in [
        "garden a meal wonderful charming",
        *(" ".join(rng.choices(WORDS, k=rng.randint(1, 4))) for _ in range(60)),
    ]:
        seen = certified.assess(list(every_attack(certified, text)))
        safe = np.isnan(seen.encoder_logits).all() and len(set(seen.logits.argmax(1))) == 1
        outcomes.append((certified.certifies(text), bool(safe)))
    assert (True, False) not in outcomes
    assert outcomes.count((True, True)) >= max(5, 5 * outcomes.count((False, True)))
    assert outcomes.count((False, False)) >= 5


def test_the_audit_reports_the_certificate_and_never_breaks_it(certified, helpers):
    certified.word_model.bound.fill_(0.3)
    audit = onfold.audit(certified, toy.rows(16, seed=5), family="words", **helpers)
    assert 0 < audit["certified"]["accuracy"] <= audit["worst_case_accuracy"]
    assert audit["certified"]["violations"] == 0
    assert "30%" in audit["certified"]["scope"]
    assert {"word-model", "joint"} < {step["mode"] for step in audit["attacks"]}


def test_the_audit_would_notice_a_false_certificate(certified, monkeypatch):
    monkeypatch.setattr(certified.certifier, "certifies", lambda text: True)
    audit = onfold.audit(certified, ["awful charming"] * 2, [0, 1], attack="fast", label_map="0=negative,1=positive")
    assert audit["certified"]["violations"] == 1


@given(st.integers(0, 999), st.integers(0, 5))
def test_the_worst_margin_is_the_least_over_all_subsets(seed, limit):
    rng = np.random.default_rng(seed)
    gaps = rng.normal(size=(4, 2))
    worst = gaps - rng.random((4, 2))
    choices = [np.array(taken)[:, None] for taken in product([0, 1], repeat=4) if sum(taken) <= limit]
    expected = np.min([np.where(taken, worst, gaps).sum(0) for taken in choices], axis=0)
    found = worst_margins(torch.tensor(gaps)[None], torch.tensor(worst)[None], torch.tensor([limit]))
    np.testing.assert_allclose(found[0], expected)


def test_sparing_the_encoder_changes_no_label(certified):
    certified.word_model.bound.fill_(1.0)
    seen = certified.assess([" ".join(pair) for pair in product(WORDS, repeat=2)], ask_always=True)
    assert 0 < certified.word_model.is_sure(seen.word_logits).mean() < 1
    assert (
        certified.word_model.combine(seen.word_logits, seen.encoder_logits).argmax(1) == seen.logits.argmax(1)
    ).all()


def test_a_proof_spares_searches_and_changes_no_figure(certified, helpers, monkeypatch):
    certified.word_model.bound.fill_(0.3)
    spared = onfold.audit(certified, toy.rows(16, seed=5), family="words", **helpers)
    monkeypatch.setattr("onfold.victims.guards.GuardVictim.withstands", lambda self, space: False)
    full = onfold.audit(certified, toy.rows(16, seed=5), family="words", **helpers)
    assert sum(record.queries for record in spared.records) < sum(record.queries for record in full.records)
    assert [r for r in spared.records if r.outcome == "broken"] == [r for r in full.records if r.outcome == "broken"]


def test_a_score_never_falls_as_the_words_grow_surer(certified):
    model, margins = certified.word_model.with_bound(1.0), np.linspace(-3, 3, 61)
    words, encoder = np.column_stack([margins, 0 * margins]), np.tile([2.0, 0.0], (61, 1))
    assert (np.diff(-np.diff(model.combine(words, encoder))[:, 0]) > 0).all()
