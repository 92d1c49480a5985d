import json

import numpy as np
import pytest
import toy
from hypothesis import given
from hypothesis import strategies as st

from onfold.attacks.constraints import FewTypos, same_part_of_speech
from onfold.attacks.goals import AnyWrongLabel, EvadeLabel, TargetLabel
from onfold.attacks.scheduler import Attempt, Scheduler
from onfold.attacks.space import ATTACKS, Limits, Space
from onfold.attacks.tools import Tools
from onfold.core.errors import DataError
from onfold.core.task import Task
from onfold.lexicon import wordnet
from onfold.lexicon.meaning import meaning_change
from onfold.lexicon.neighbours import read_neighbours
from onfold.lexicon.words import Span, apply_edits, find_words, shifted
from onfold.victims.functions import FunctionVictim
from onfold.victims.guards import GuardVictim

POSITIVE = np.array([0, 1])
REVIEW = "my friend says the new film is good and the story was quite lovely today"


@pytest.fixture(scope="module")
def tools(helpers):
    return Tools(None, helpers["masked_lm"], helpers["similarity_model"])


def attack(victim, name, text, tools, goal=None, **limits):
    space = Space(text, 1, ATTACKS[name], Limits(**limits), tools, seed=0)
    attempt = Attempt(space, goal or AnyWrongLabel(victim.task, POSITIVE))
    Scheduler(victim).run([attempt])
    return attempt


def as_victim(score):
    return FunctionVictim(lambda texts: [[0, score(text)] for text in texts], ["probe"], None, False, None)


def brittle(original):
    """Loses a point for each word that is not in the original, and flips at the second."""
    return as_victim(lambda text: 1.5 - sum(word not in original.split() for word in text.split()))


@pytest.mark.parametrize("name", ATTACKS.names())
def test_every_attack_breaks_a_brittle_model_within_its_limits(name, tools):
    victim = brittle(REVIEW)
    attempt = attack(victim, name, REVIEW, tools)
    assert attempt.outcome == "broken"
    assert 0 < len(attempt.edits) <= 5
    assert attempt.goal.reached(victim.observe([attempt.space.render(attempt.edits)]).logits).all()
    assert attack(victim, name, REVIEW, tools).edits == attempt.edits


@pytest.mark.parametrize("name", ATTACKS.names())
def test_every_attack_keeps_to_a_budget(name, tools):
    asked = []
    victim = as_victim(lambda text: asked.append(text) or 1)
    asked.clear()
    attempt = attack(victim, name, f"{REVIEW} {REVIEW}", tools, queries=5)
    assert attempt.outcome == "budget_spent"
    assert len(asked) == attempt.queries <= 5


@pytest.mark.parametrize("name", ATTACKS.names())
@pytest.mark.parametrize("text", ["", "?!", "dull", "antidisestablishmentarianism " * 3, ("the film", "was good")])
def test_every_attack_ends_on_odd_texts(name, text, plain, tools):
    attempt = attack(GuardVictim(plain), name, text, tools)
    assert attempt.outcome in (("no_candidates",) if text in ("", "?!") else ("broken", "held", "no_candidates"))
    assert attempt.queries < 1000


def test_too_many_changes_are_no_success(tools):
    assert attack(brittle(REVIEW), "hard-label", REVIEW, tools, changed_share=0.05).outcome == "held"


def test_a_deleted_word_is_no_success(tools):
    assert attack(as_victim(lambda text: len(text.split()) - 14.5), "textfooler", REVIEW, tools).outcome == "held"


def test_only_the_chosen_field_of_a_pair_is_attacked(tools):
    victim = as_victim(lambda pair: 1 if pair[1] == "a good film" else -1)
    attempt = attack(victim, "pwws", ("a good film", "a good film"), tools)
    first, second = attempt.space.render(attempt.edits)
    assert first == "a good film" != second


def test_the_gradient_saves_queries(plain, tools):
    victim, texts = GuardVictim(plain), toy.texts(40, seed=3)[1::2]
    fast, slow = ([attack(victim, name, text, tools) for text in texts] for name in ("fast", "pwws"))
    assert sum(a.outcome == "broken" for a in fast) >= sum(a.outcome == "broken" for a in slow) - 1 > 0
    assert sum(a.queries for a in fast) < sum(a.queries for a in slow)


def test_goals():
    task, truth, logits = (
        Task(("a", "b", "c")),
        np.array([1, 0, 0]),
        np.log([[0.7, 0.2, 0.1], [0.3, 0.6, 0.1], [0.02, 0.03, 0.95]]),
    )
    assert AnyWrongLabel(task, truth).reached(logits).tolist() == [False, True, True]
    assert AnyWrongLabel(task, truth, 0.9).reached(logits).tolist() == [False, False, True]
    assert TargetLabel(task, truth, 2).reached(logits).tolist() == [False, False, True]
    assert EvadeLabel(task, truth, 0, 0.8).reached(logits).tolist() == [True, True, True]
    assert EvadeLabel(task, truth, 0, 0.25).reached(logits).tolist() == [False, False, True]
    np.testing.assert_allclose(AnyWrongLabel(task, truth).direction(logits[0]), [1, -1, 0], atol=1e-9)


def test_a_multi_label_goal_is_per_label():
    task, logits = Task(("a", "b", "c"), multi_label=True), np.array([[3.0, 3, -3], [3, -1, -3], [3, 3, 1]])
    assert AnyWrongLabel(task, np.array([1, 1, -1])).reached(logits).tolist() == [False, True, False]
    assert EvadeLabel(task, np.array([1, 1, 0]), 0).reached(logits).tolist() == [False, False, False]


def test_an_edit_touches_only_its_own_word():
    text = "The painting in  Jo's so-called den"
    words = find_words(text)
    assert [word.text for word in words] == ["The", "painting", "in", "Jo's", "so-called", "den"]
    assert apply_edits(text, [words[2]._replace(text="inside")]) == "The painting inside  Jo's so-called den"


@given(st.text(), st.text(max_size=4))
def test_edits_can_be_undone(text, replacement):
    words = find_words(text)
    edits = [word._replace(text=replacement) for word in words]
    undo = [Span(start, end, word.text) for (start, end, _), word in zip(shifted(edits), words, strict=True)]
    assert apply_edits(apply_edits(text, edits), undo) == text


@pytest.mark.parametrize(
    ("word", "replacement", "change"),
    [
        ("unacceptable", "acceptable", "antonym"),
        ("Good", "bad", "antonym"),
        ("excellent", "inferior", "antonym"),
        ("never", "always", "negation"),
        ("really", "hardly", "negation"),
        ("good", "fine", None),
        ("inflammable", "flammable", None),
    ],
)
def test_changes_of_meaning(word, replacement, change):
    assert meaning_change(word, replacement) == change


def test_wordnet_follows_inflection():
    assert "movie" in wordnet.synonyms("films")
    assert "movies" in wordnet.inflected_synonyms("films")
    assert same_part_of_speech("film", "movie")
    assert not same_part_of_speech("film", "quickly")


def test_a_transposition_costs_two_edits(tools):
    space = Space("good film", 0, ATTACKS["deepwordbug"], Limits(), tools, 0)
    assert FewTypos(2)(space, [{0: "godo"}, {0: "god", 1: "filmx"}, {0: "godo", 1: "flm"}]) == [True, True, False]


def test_a_table_is_widened_through_its_graph(tmp_path):
    table = {f"w{n}": [f"w{8 * n + k}" for k in range(1, 9)] for n in range(9)}
    (tmp_path / "table.json").write_text(json.dumps(table))
    widened = read_neighbours(str(tmp_path / "table.json")).widened("w0")
    assert widened[:9] == [f"w{n}" for n in range(1, 10)]
    assert len(set(widened) - {"w0"}) == 50


def test_vectors_give_the_words_within_a_cosine_of_a_half(tmp_path):
    (tmp_path / "vectors.txt").write_text("4 2\ngood 1 0\nnice 2 2\nfine 3 1\ncar 0 1\n")
    assert read_neighbours(str(tmp_path / "vectors.txt")).widened("good") == ["fine", "nice"]


def test_a_bad_lexicon_names_the_formats(tmp_path):
    (tmp_path / "table.json").write_text('{"good": "fine"}')
    with pytest.raises(DataError, match=r"Give a \.json file like"):
        read_neighbours(str(tmp_path / "table.json"))


@pytest.mark.parametrize("naive", [False, True])
def test_a_success_that_only_the_rounded_scores_show_does_not_count(tools, naive):
    rounded, exact = brittle(REVIEW), as_victim(lambda text: 1.0)
    searched = rounded._observe
    rounded._observe = lambda texts, view, fresh: (exact._observe if fresh else searched)(texts, view, fresh)
    attempt = Attempt(Space(REVIEW, 1, ATTACKS["pwws"], Limits(), tools, seed=0), AnyWrongLabel(exact.task, POSITIVE))
    Scheduler(rounded, naive=naive).run([attempt])
    assert attempt.outcome == "held"
