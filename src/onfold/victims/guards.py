"""A guard as an attacker who knows everything about it sees it."""

from collections.abc import Sequence

import numpy as np

from onfold.attacks.victim import EVASIVE, Observation, Question, Victim
from onfold.core.texts import Text
from onfold.guard import storage
from onfold.guard.guard import Guard
from onfold.victims.slopes import SwapEstimator


class GuardVictim(Victim):
    def __init__(self, guard: Guard) -> None:
        self._guard = guard.on(guard.backbone.remembering())
        self._fresh = guard.on(guard.backbone.forgetting())
        self._estimator = SwapEstimator(guard.backbone)
        self.task = guard.task
        self.is_random = guard.is_random
        self.has_detector = guard.stages.policy.detector is not None
        self.departures = tuple(note for stage in guard.stages.defenses.values() for note in stage.departures)
        self.undefended = GuardVictim(Guard(self._guard.backbone)) if guard.stages.defenses else None

    def identity(self) -> str:
        return storage.identity(self._guard.backbone, self._guard.stages)

    def _observe(self, texts: Sequence[Text], view: str, fresh: bool) -> Observation:
        seen = (self._fresh if fresh else self._guard).assess(texts, with_flags=fresh or view == EVASIVE)
        policy = self._guard.stages.policy
        excess = np.nan_to_num((seen.suspicion - policy.threshold) / policy.spread, nan=-np.inf)
        return Observation(seen.logits, seen.logits, seen.flagged, seen.suspicion, excess)

    def _estimate(self, questions: Sequence[Question], view: str) -> Sequence[np.ndarray | None]:
        return self._estimator(questions)
