"""Laws that every registered defense obeys, and how stages combine."""

import numpy as np
import pytest
import torch
import toy

import onfold
from onfold.defenses.base import DEFENSES

TEXTS = [*toy.texts(12, seed=9), "", "?!", "dull", "qzx 漢字 wvk", "the film was good " * 40]


def fit(plain, defense, **options):
    names = [*defense.split("+"), options.get("detector")]
    settings = {key: value for name in names for key, value in toy.QUICK.get(name, {}).items()}
    settings |= options.pop("settings", {})
    return onfold.fit(plain, toy.rows(300, seed=1), defense=defense, settings=settings, **options)


@pytest.fixture(scope="module", params=DEFENSES.names())
def fitted(request, plain):
    before = plain.backbone.fingerprint
    guard = fit(plain, request.param)
    assert onfold.load(plain.backbone.model, tokenizer=plain.backbone.tokenizer).backbone.fingerprint == before
    return guard


def test_an_answer_depends_on_neither_its_batch_nor_the_call(fitted):
    together = fitted.predict(TEXTS)
    assert together == fitted.predict(TEXTS)
    for text, answer in zip(TEXTS, together, strict=True):
        (alone,) = fitted.predict([text])
        assert alone.scores == pytest.approx(answer.scores, abs=2e-3)
        assert (alone.suspicion or 0) == pytest.approx(answer.suspicion or 0, rel=1e-2, abs=1e-2)


def test_a_saved_guard_answers_the_same(fitted, tmp_path):
    fitted.save(tmp_path / "guard")
    loaded = onfold.load(tmp_path / "guard", device="cpu")
    assert loaded.inspect(TEXTS) == fitted.inspect(TEXTS)
    assert loaded.notes == fitted.notes


def test_clean_accuracy_survives(fitted):
    rows = toy.rows(100, seed=5)
    answers = fitted([row["text"] for row in rows])
    assert np.mean([answer["label"] == row["label"] for answer, row in zip(answers, rows, strict=True)]) >= 0.95


def test_it_answers_in_inference_mode(fitted):
    with torch.inference_mode():
        logits = fitted.logits(TEXTS)
    assert np.array_equal(logits, fitted.logits(TEXTS))


def test_no_texts_give_no_answers(fitted):
    assert fitted([]) == fitted.inspect([]) == []
    assert fitted.logits([]).shape == (0, 2)


def test_it_can_be_audited(fitted):
    audit = onfold.audit(fitted, toy.rows(4, seed=7), attack="fast-inflected")
    assert not [record.error for record in audit.records if record.error]
    assert audit["coverage"] == 1


@pytest.mark.parametrize("detector", ["mahalanobis", "knn", "mc2f"])
def test_the_false_flag_rate_holds_on_new_text(plain, detector):
    guard = fit(plain, detector, max_flag_rate=0.1, validation=toy.rows(500, seed=2))
    assert 0.04 < np.mean([answer.flagged for answer in guard.predict(toy.texts(600, seed=3))]) < 0.16


@pytest.mark.parametrize(("purifier", "detector"), [("mc2f", None), ("tmd", "knn"), ("subspace", "mahalanobis")])
def test_a_gated_purifier_leaves_unflagged_texts_exactly_alone(plain, purifier, detector):
    guard = fit(plain, purifier, detector=detector, max_flag_rate=0.3)
    texts = toy.texts(60, seed=4) + TEXTS
    flagged = np.array([answer.flagged for answer in guard.predict(texts)])
    changed = (guard.logits(texts) != plain.logits(texts)).any(1)
    assert changed[flagged].mean() > 0.5
    assert not changed[~flagged].any()


def test_a_flagged_text_can_be_marked_or_rejected(plain):
    marking, rejecting = (fit(plain, "tmd", on_flag=policy, max_flag_rate=0.3) for policy in ("mark", "reject"))
    assert np.array_equal(marking.logits(TEXTS), plain.logits(TEXTS))
    flags = [answer.flagged for answer in marking.predict(TEXTS)]
    assert any(flags)
    assert [answer["label"] == "REJECTED" for answer in rejecting(TEXTS)] == flags


@pytest.mark.parametrize(
    "settings",
    [
        {"read_code": True},
        {"layer": 1},
        {"pooling": "mean"},
        {"layer": 1, "pooling": "mean"},
        {"codes": 1},
        {"search": 2, "epochs": 1},
    ],
    ids=str,
)
def test_tmd_variants_project_and_reload(plain, settings, tmp_path):
    guard = fit(plain, "tmd", settings=settings)
    guard.save(tmp_path / "guard")
    assert not np.allclose(guard.logits(TEXTS), plain.logits(TEXTS))
    assert np.array_equal(onfold.load(tmp_path / "guard", device="cpu").logits(TEXTS), guard.logits(TEXTS))


def test_tmd_moves_an_embedding_to_the_nearest_point_of_its_bank(guard):
    tmd, encoded = guard.stages.defenses["tmd"], guard.backbone.encode(TEXTS)
    expected = (encoded.embeddings[:, None] - tmd.bank.flatten(0, 1)).norm(dim=2).amin(1)
    torch.testing.assert_close(tmd.suspicion(encoded), expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize("projection", ["sample", "descent"])
def test_fresh_sampling_is_random(plain, projection):
    guard = fit(plain, "tmd", settings={"projection": projection, "k": 4})
    assert guard.is_random
    assert not np.array_equal(guard.logits(TEXTS), guard.logits(TEXTS))


def test_a_seed_gives_one_guard_and_leaves_the_callers_randomness(plain, guard):
    state = torch.get_rng_state()
    assert np.array_equal(fit(plain, "tmd").logits(TEXTS), guard.logits(TEXTS))
    assert torch.equal(torch.get_rng_state(), state)


def test_fit_needs_no_labels(plain):
    guard = onfold.fit(plain, toy.texts(200), defense="mahalanobis")
    assert "agree with the undefended model" in " ".join(guard.notes)


def test_fit_notices_rows_that_the_model_was_trained_on(plain):
    assert "If it was trained on them" in onfold.fit(plain, toy.rows(900), defense="knn").notes[-1]


@pytest.mark.parametrize("defense", ["tmd", "mc2f", "token-probe", "repair+windows+adapters", "ascc", "dne", "safer"])
def test_pairs_and_multi_label_heads_fit(defense):
    model, tokenizer = toy.classifier(num_labels=3, problem_type="multi_label_classification")
    pairs = list(zip(toy.texts(40), toy.texts(40, seed=1), strict=True))
    settings = {key: value for name in defense.split("+") for key, value in toy.QUICK.get(name, {}).items()}
    logits = onfold.fit(model, pairs, tokenizer=tokenizer, defense=defense, settings=settings).logits(pairs)
    assert logits.shape == (40, 3)
    assert np.isfinite(logits).all()


@pytest.mark.parametrize("family", ["gpt2", "xlnet", "modernbert"])
def test_adapters_train_on_other_architectures(family):
    model, tokenizer = toy.classifier(family)
    guard = onfold.fit(model, toy.texts(60), tokenizer=tokenizer, defense="adapters", settings=toy.QUICK["adapters"])
    assert not np.allclose(guard.logits(TEXTS), onfold.load(model, tokenizer=tokenizer).logits(TEXTS))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"defense": "tdm"}, "Choose from: auto, adapters"),
        ({"defense": "tmd+mc2f"}, "Keep one"),
        ({"defense": "adapters+freelb"}, "train the encoder"),
        ({"defense": "safer+tmd"}, "answers by a vote"),
        ({"defense": "knn", "on_flag": "purify"}, "cannot purify"),
        ({"defense": "tmd", "detector": "repair"}, "no detector"),
        ({"defense": "tmd", "settings": {"kk": 3}}, "Unknown setting 'kk'"),
        ({"defense": "tmd", "settings": {"k": 0}}, "Bad value 0 for k"),
        ({"defense": "tmd", "settings": {"layer": 9}}, "Layer 9 does not exist"),
        ({"defense": "tmd", "protect": "negative"}, "has no effect"),
        ({"max_flag_rate": 5}, "max_flag_rate"),
    ],
)
def test_mistakes_name_their_cause(plain, options, message):
    with pytest.raises(onfold.OnfoldError, match=message):
        onfold.fit(plain, toy.rows(60), **options)
