"""What `--defense auto` keeps, and why."""

import numpy as np
import pytest
import toy
from scipy.special import softmax

import onfold
from onfold.backbones.masked_lm import MaskedLanguageModel
from onfold.defenses import student
from onfold.defenses.adapter_lesson import Lesson
from onfold.fitting import auto
from onfold.fitting.bound import calibrating_scale

QUICK = toy.QUICK["adapters"] | toy.QUICK["token-probe"] | {"steps": 60, "word_rate": 0.2, "batch_words": 2000}
ROWS, VALIDATION = toy.rows(2500), toy.rows(60, seed=8)


@pytest.fixture(scope="module")
def fit(plain, base_folder):
    def fit(data=ROWS, **options):
        options = {"validation": VALIDATION, "settings": QUICK, "detector": None} | options
        return onfold.fit(plain, data, masked_lm=options.pop("masked_lm", base_folder), **options)

    return fit


def note_on(guard, stage):
    return next(note for note in guard.notes if f" {stage}:" in note)


def test_with_enough_data_it_keeps_every_stage_and_certifies(fit):
    guard = fit()
    assert list(guard.stages.defenses) == [*auto.STAGES, auto.DETECTOR]
    assert all(note_on(guard, stage).startswith("Kept") for stage in guard.stages.defenses)
    found = guard.inspect([row["text"] for row in VALIDATION])
    assert [answer.label for answer in found] == [row["label"] for row in VALIDATION]
    assert any(answer.certified for answer in found)


def test_adapters_are_left_out_if_they_cost_the_certificates(fit, monkeypatch):
    share = property(lambda bench: 0.1 if "adapters" in bench.guard.stages.defenses else 0.7)
    monkeypatch.setattr(auto.Workbench, "certified_share", share)
    guard = fit(detector="mahalanobis", settings=toy.QUICK["adapters"] | {"steps": 5})
    assert "10% are certified instead of 70%" in note_on(guard, "adapters")


def test_with_little_data_it_keeps_to_the_safe_stages(fit):
    guard = fit(toy.rows(100))
    assert list(guard.stages.defenses) == ["repair", "windows"]
    assert "needs 1,000 texts" in note_on(guard, "word-model")


def test_with_little_time_it_keeps_to_the_quick_stages(fit):
    guard = fit(time_budget=1e-3)
    assert list(guard.stages.defenses) == ["repair", "windows"]
    assert "--time-budget" in note_on(guard, "adapters")


def test_adapters_stop_early_when_time_runs_out(plain, monkeypatch):
    monkeypatch.setattr(student.Material, "seconds_left", 0)
    guard = onfold.fit(plain, ROWS, defense="adapters", settings=toy.QUICK["adapters"] | {"adapter_tokens": 50_000})
    assert 0 < guard.stages.defenses["adapters"].settings.adapter_tokens < 10_000


def test_it_leaves_out_a_stage_that_costs_accuracy(fit):
    misspelt = [f"the film was {word[:2]}{word[3:]}" for word in toy.PRAISE + toy.BLAME] * 3
    assert note_on(fit(toy.texts(100), validation=misspelt), "repair").startswith("Left out")


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"protect": "negative"}, "padding would hide negative"),
        ({"masked_lm": "./nowhere"}, "no model folder"),
        ({"data": [f"qzx{number} wvk{number % 7}" for number in range(1200)]}, "known synonyms"),
    ],
)
def test_the_word_model_is_left_out_where_it_is_not_safe(fit, options, reason):
    guard = fit(detector="mahalanobis", settings=toy.QUICK["adapters"], **options)
    assert guard.word_model is None
    assert reason in note_on(guard, "word-model")


def test_a_word_model_that_a_masked_lm_breaks_more_easily_is_left_out(fit, monkeypatch):
    def attack(self, guard, rows):
        return ([] if guard.word_model else list(rows)), {}

    monkeypatch.setattr(auto.MaskedLmTrial, "_attack", attack)
    guard = fit([row["text"] for row in ROWS], detector="mahalanobis", settings=toy.QUICK["adapters"] | {"steps": 5})
    assert guard.word_model is None
    assert "60 of 60 held-out texts resist a masked LM, and the guard loses 60" in note_on(guard, "word-model")


def test_adapters_that_lose_protected_texts_to_a_masked_lm_are_left_out(fit, monkeypatch):
    def attack(self, guard, rows):
        return (list(rows) if guard.encoder is guard.backbone else []), {}

    monkeypatch.setattr(auto.MaskedLmTrial, "_attack", attack)
    guard = fit(protect="negative", detector="mahalanobis", settings=toy.QUICK["adapters"])
    assert note_on(guard, "adapters").startswith("Left out adapters: 30 of 30 held-out texts resist")


@pytest.mark.parametrize(("guard_holds", "verdict"), [(range(10, 20), "Kept"), (range(10, 15), "Left out")])
def test_rows_gained_from_a_masked_lm_make_up_for_rows_lost(fit, monkeypatch, guard_holds, verdict):
    def attack(self, guard, rows):
        if guard.encoder is not guard.backbone:
            return [row for row in rows if row in guard_holds], {}
        return [row for row in rows if row < 10], {row: self._data.texts[row] for row in rows if row >= 10}

    monkeypatch.setattr(auto.MaskedLmTrial, "_attack", attack)
    note = note_on(fit(protect="negative", detector="mahalanobis", settings=toy.QUICK["adapters"]), "adapters")
    assert note.startswith(verdict)
    assert f"loses 10 of those and gains {len(guard_holds)} others" in note


def test_adapters_and_the_word_model_share_a_masked_lms_swaps(plain, base_folder, monkeypatch):
    asked, taught, predict = [], set(), MaskedLanguageModel._predict_words
    monkeypatch.setattr(MaskedLanguageModel, "_predict_words", lambda *a: asked.append(a[1]) or predict(*a))
    monkeypatch.setattr(Lesson, "_embed_new", lambda *a, real=Lesson._embed_new: taught.update(a[1]) or real(*a))
    settings = toy.QUICK["adapters"] | {"masked_share": 1, "steps": 2}
    onfold.fit(plain, toy.rows(100), defense="word-model+adapters", masked_lm=base_folder, settings=settings)
    assert len(asked) == len(set(asked)) > 0
    # A masked LM proposes only its own words, where WordNet would bring others.
    assert taught and taught <= set(toy.tokenizer().get_vocab())


def test_calibration_finds_the_scale_that_the_labels_were_drawn_at():
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(5000, 3))
    truth = rng.multinomial(1, softmax(2.5 * logits, 1)).astype(np.int8)
    assert calibrating_scale(logits, truth) == pytest.approx(2.5, rel=0.1)
