"""`--defense auto`: which of its stages the data, the model and the time can bear."""

import time
from dataclasses import replace
from functools import cached_property
from typing import Any, cast

import numpy as np

from onfold.attacks.tools import Tools
from onfold.core.errors import OnfoldError
from onfold.core.task import YES
from onfold.core.texts import fields
from onfold.data.labels import Labelled
from onfold.defenses.adapters import Adapters
from onfold.defenses.word_model import WordModel
from onfold.fitting.trial import MaskedLmTrial
from onfold.fitting.workbench import Workbench
from onfold.lexicon.words import STOP_WORDS, find_words

STAGES = ("repair", "windows", "word-model", "adapters")
DETECTOR = "token-probe"

_LEARNING_TEXTS = 1000
_COMMON_WORDS = 2000
_KNOWN_SHARE = 0.4
# On a small sample one or two changed answers are chance, yet already more than half a point.
_CHANCE_ROWS = 2
_CERTIFIED_SHARE_LOST, _CERTIFIED_NOISE = 0.25, 0.05
_STRENGTHS = (1, 0.8, 0.6, 0.4)
_TRIAL_ROWS, _TRIAL_WORDS = 200, 8000
_CAUTIONS = (1, 1.2, 1.45, 1.75, 2.1, 2.6, 3.2)


class _LeftOut(OnfoldError):
    """Its message says why."""


class Chooser:
    """Each stage gets a share of the time that is left, so that the later ones have some too."""

    def __init__(self, start: Workbench, started: float) -> None:
        self._original = start.original
        self._settings = start.settings
        self._deadline = started + 60 * start.settings.time_budget
        self._trial: MaskedLmTrial | None = None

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

    def _word_model(self, bench: Workbench, name: str, settings: Any) -> tuple[Workbench, str]:
        if self._settings.protect is not None:
            raise _LeftOut(f"it reads a text whole, so padding would hide {self._settings.protect}")
        if obstacle := WordModel.obstacle(bench.material):
            raise _LeftOut(obstacle)
        self._need_data(bench, words=300_000, passes=0)
        self._need_synonyms(bench)
        bench = self._with_truth(bench)
        settings = settings if self._start_trial(bench).can_be_failed else replace(settings, masked_weight=0.0)
        trial, reason = self._bounded(bench.with_stage(name, bench.fitted(name, settings, 0.15 * self._seconds_left)))
        self._need_accuracy(bench, trial)
        return trial, f"{_effect(bench, trial)}{reason}"

    def _adapters(self, bench: Workbench, name: str, settings: Any) -> tuple[Workbench, str]:
        self._need_data(bench, words=200_000, passes=3)
        self._need_synonyms(bench)
        bench = self._with_truth(bench)
        settings = settings if self._start_trial(bench).can_be_failed else replace(settings, masked_share=0.0)
        adapters = cast(Adapters, bench.fitted(name, settings, 0.65 * self._seconds_left))
        cut = f"time allowed {adapters.settings.adapter_tokens:,} tokens; " * (adapters.settings != settings)
        for strength in _STRENGTHS:
            try:
                trial = bench.with_stage(name, adapters.weakened(strength)).with_bound()
                self._need_accuracy(bench, trial)
                self._need_certificates(bench, trial)
                trial, reason = self._bounded(trial)
                self._need_accuracy(bench, trial)
                break
            except _LeftOut:
                if strength == _STRENGTHS[-1] or self._seconds_left < 0:
                    raise
        return trial, f"{cut}{_effect(bench, trial)} at {strength:.0%} of their strength{reason}"

    def _detector(self, bench: Workbench, name: str, settings: Any) -> tuple[Workbench, str]:
        self._need_data(bench, words=2 * settings.probe_tokens, passes=1)
        stage = self._with_truth(bench).fitted(name, settings, 0.4 * self._seconds_left)
        return bench.with_stage(name, stage), "it flags texts and changes no answer"

    def _start_trial(self, bench: Workbench) -> MaskedLmTrial:
        """Once, against the guard as it is before any stage that learns. It tries the protected label, if any."""
        if self._trial:
            return self._trial
        data, seed = replace(self._original.held_out, truth=bench.truth), self._settings.seed
        count = min(_TRIAL_ROWS, max(20, _TRIAL_WORDS * len(data.texts) // self._held_out_words))
        tools = Tools(masked_lm_source=self._settings.masked_lm, device=str(bench.material.backbone.device))
        rows = np.random.default_rng(seed).permutation(len(data.texts))
        if (protected := self._settings.protect) is not None:
            rows = rows[data.truth[rows, bench.guard.task.index(protected)] == YES]
        self._trial = MaskedLmTrial(bench.guard, data.take(rows[:count]), tools, seed)
        return self._trial

    def _bounded(self, bench: Workbench) -> tuple[Workbench, str]:
        """Refuse a guard that a masked LM breaks more easily, unless a wider bound on the encoder mends that."""
        attack, gained = self._start_trial(bench), None
        for caution in _CAUTIONS if bench.guard.word_model else _CAUTIONS[:1]:
            trial = bench.with_bound(caution)
            lost = attack.losses(trial.guard)
            resisting = f"{len(attack.resisting)} of {attack.tried} held-out texts resist a masked LM"
            reason = f"{resisting}, and the guard loses {lost} of those"
            if lost > attack.tolerated:
                # Looking for gains is costly, so a wider bound is tried only on the rows that a narrower one gained.
                gained = attack.gains(trial.guard, gained)
                lost, reason = lost - len(gained), f"{reason} and gains {len(gained)} others"
            if lost <= attack.tolerated:
                return trial, f"; {reason}" + f", at {caution} times the least bound" * (caution > 1)
        raise _LeftOut(reason)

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
        by_chance = 100 * _CHANCE_ROWS / len(self._original.held_out.texts)
        if trial.clean_drop > max(self._settings.max_clean_drop, by_chance, bench.clean_drop) + 1e-9:
            raise _LeftOut(f"{_effect(bench, trial)} is past --max-clean-drop")

    def _need_certificates(self, bench: Workbench, trial: Workbench) -> None:
        """A less accurate encoder needs a wider bound, which can take back all that the word-level model gave."""
        before, after = bench.certified_share, trial.certified_share
        if before - after > max(_CERTIFIED_SHARE_LOST * before, _CERTIFIED_NOISE):
            raise _LeftOut(f"they widen the bound, so that {after:.0%} are certified instead of {before:.0%}")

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
