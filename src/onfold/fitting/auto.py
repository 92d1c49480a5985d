"""`--defense auto`: which of its stages the data, the model and the time can bear."""

import time
from dataclasses import replace
from functools import cached_property
from typing import Any, cast

import numpy as np

from onfold.attacks.tools import Tools
from onfold.core.errors import OnfoldError
from onfold.core.texts import fields
from onfold.data.labels import Labelled
from onfold.defenses.adapters import Adapters
from onfold.defenses.word_model import WordModel
from onfold.fitting.trial import resisting
from onfold.fitting.workbench import Workbench
from onfold.lexicon.words import STOP_WORDS, find_words

STAGES = ("repair", "windows", "adapters", "word-model")
DETECTOR = "token-probe"

_LEARNING_TEXTS = 1000
_COMMON_WORDS = 2000
_KNOWN_SHARE = 0.4
# On a small sample one or two changed answers are chance, yet already more than half a point.
_CHANCE_ROWS = 2
_STRENGTHS = (1, 0.8, 0.6, 0.4)
_TRIAL_ROWS, _TRIAL_WORDS, _FIRST_TRIAL_ROWS = 200, 8000, 60
_TRIAL_LOSS = 0.02
_CAUTIONS = (1, 1.2, 1.45, 1.75, 2.1, 2.6, 3.2)


class _LeftOut(OnfoldError):
    """Its message says why."""


class Chooser:
    """Each stage gets a share of the time that is left, so that the later ones have some too."""

    def __init__(self, start: Workbench, started: float) -> None:
        self._original = start.original
        self._settings = start.settings
        self._deadline = started + 60 * start.settings.time_budget

    def consider(self, bench: Workbench, name: str, settings: Any) -> Workbench:
        """The workbench with the stage or without it, and a note that says why."""
        choose = {"adapters": self._adapters, "word-model": self._word_model, DETECTOR: self._detector}
        try:
            trial, reason = choose.get(name, self._text_stage)(bench, name, settings)
        except OnfoldError as error:
            return bench.noting(f"Left out {name}: {str(error).rstrip('.')}.")
        return trial.noting(f"Kept {name}: {reason}.")

    def _text_stage(self, bench: Workbench, name: str, settings: Any) -> tuple[Workbench, str]:
        trial = bench.with_stage(name, bench.fitted(name, settings))
        if name == "windows" and self._settings.protect is not None:
            return trial, f"padding must not hide {self._settings.protect}; {_effect(bench, trial)}"
        self._need_accuracy(bench, trial)
        return trial, _effect(bench, trial)

    def _adapters(self, bench: Workbench, name: str, settings: Any) -> tuple[Workbench, str]:
        self._need_data(bench, words=200_000, passes=3)
        self._need_synonyms(bench)
        bench = self._with_truth(bench)
        adapters = cast(Adapters, bench.fitted(name, settings, 0.55 * self._seconds_left))
        for strength in _STRENGTHS:
            trial = bench.with_stage(name, adapters.weakened(strength))
            if self._is_accurate(bench, trial) or self._seconds_left < 0:
                break
        self._need_accuracy(bench, trial)
        cut = f"time allowed {adapters.settings.adapter_tokens:,} tokens; " * (adapters.settings != settings)
        return trial, f"{cut}{_effect(bench, trial)} at {strength:.0%} of their strength"

    def _word_model(self, bench: Workbench, name: str, settings: Any) -> tuple[Workbench, str]:
        if self._settings.protect is not None:
            raise _LeftOut(f"it reads a text whole, so padding would hide {self._settings.protect}")
        if obstacle := WordModel.obstacle(bench.material):
            raise _LeftOut(obstacle)
        self._need_data(bench, words=400_000, passes=1)
        self._need_synonyms(bench)
        bench = self._with_truth(bench)
        tools = Tools(masked_lm_source=self._settings.masked_lm, device=str(bench.material.backbone.device))
        tried, held = self._try_masked_lm(bench, tools)
        may_lose = max(1, int(_TRIAL_LOSS * tried))
        # Where the encoder falls to a masked LM anyway, learning to resist one would only cost accuracy.
        settings = settings if len(held.texts) > may_lose else replace(settings, masked_weight=0.0)
        model = cast(WordModel, bench.fitted(name, settings, 0.3 * self._seconds_left))
        for caution in _CAUTIONS:
            trial = bench.with_word_model(name, model, caution)
            lost = len(held.texts) - len(resisting(trial.guard, held, tools, self._settings.seed).texts)
            reason = f"of {tried} held-out texts, {len(held.texts)} resist a masked LM without it, and it loses {lost}"
            if lost <= may_lose:
                self._need_accuracy(bench, trial)
                return trial, f"{_effect(bench, trial)}; {reason}" + f" at {caution} times its least bound" * (
                    caution > 1
                )
        raise _LeftOut(reason)

    def _detector(self, bench: Workbench, name: str, settings: Any) -> tuple[Workbench, str]:
        self._need_data(bench, words=2 * settings.probe_tokens, passes=1)
        stage = self._with_truth(bench).fitted(name, settings, 0.4 * self._seconds_left)
        return bench.with_stage(name, stage), "it flags texts and changes no answer"

    def _try_masked_lm(self, bench: Workbench, tools: Tools) -> tuple[int, Labelled]:
        """How many held-out rows were attacked, and those that resisted."""
        data = replace(self._original.held_out, truth=bench.truth)
        count = min(_TRIAL_ROWS, max(20, _TRIAL_WORDS * len(data.texts) // self._held_out_words))
        order = np.random.default_rng(self._settings.seed).permutation(len(data.texts))[:count]
        # A first look is enough where nothing resists. The second reuses its embeddings.
        for rows in (order[:_FIRST_TRIAL_ROWS], order):
            held = resisting(bench.guard, data.take(rows), tools, self._settings.seed)
            if not held.texts or len(rows) == len(order):
                break
        return len(rows), held

    def _with_truth(self, bench: Workbench) -> Workbench:
        """Texts without labels get the model's answers, as many as there is time for."""
        if bench.material.train.is_known:
            return bench
        material = bench.material.within(0.15 * self._seconds_left / self._seconds_a_word)
        return replace(bench, material=material.changed(train=replace(material.train, truth=material.truth)))

    def _need_data(self, bench: Workbench, words: int, passes: int) -> None:
        """Enough texts, and time for the encoder to read that many words and the held-out rows that many times."""
        if (texts := len(bench.material.texts)) < _LEARNING_TEXTS:
            raise _LeftOut(f"it needs {_LEARNING_TEXTS:,} texts to learn from, and has {texts}")
        if (words + passes * self._held_out_words) * self._seconds_a_word > self._seconds_left:
            raise _LeftOut(f"too little is left of --time-budget {self._settings.time_budget:g}")

    def _need_synonyms(self, bench: Workbench) -> None:
        common = [word for word, _ in bench.material.word_counts.most_common(_COMMON_WORDS) if word not in STOP_WORDS]
        if sum(bool(bench.material.synonyms(word)) for word in common) <= _KNOWN_SHARE * len(common):
            raise _LeftOut("few of the data's words have known synonyms. For another language, pass --lexicon")

    def _need_accuracy(self, bench: Workbench, trial: Workbench) -> None:
        if not self._is_accurate(bench, trial):
            raise _LeftOut(f"{_effect(bench, trial)} is past --max-clean-drop")

    def _is_accurate(self, bench: Workbench, trial: Workbench) -> bool:
        by_chance = 100 * _CHANCE_ROWS / len(self._original.held_out.texts)
        return trial.clean_drop <= max(self._settings.max_clean_drop, by_chance, bench.clean_drop) + 1e-9

    @property
    def _seconds_left(self) -> float:
        return self._deadline - time.monotonic()

    @cached_property
    def _held_out_words(self) -> int:
        return _word_count(self._original.held_out)

    @cached_property
    def _seconds_a_word(self) -> float:
        sample, start = self._original.held_out.sample(64, 0), time.monotonic()
        self._original.backbone.forgetting().encode(sample.texts)
        return (time.monotonic() - start) / _word_count(sample)


def _word_count(data: Labelled) -> int:
    return max(1, sum(len(find_words(part)) for text in data.texts for part in fields(text)))


def _effect(bench: Workbench, trial: Workbench) -> str:
    return f"{bench.clean_drop - trial.clean_drop:+.1f} points of held-out accuracy"
