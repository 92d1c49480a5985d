"""A short attack on held-out rows, with the candidates that a word-level model is weakest against."""

from functools import cached_property
from itertools import compress

import numpy as np

from onfold.attacks.goals import AnyWrongLabel
from onfold.attacks.gradient_search import gradient_ranked
from onfold.attacks.proposers import unmasked_predictions
from onfold.attacks.scheduler import Attempt, Scheduler
from onfold.attacks.space import Limits, Recipe, Space
from onfold.attacks.tools import Tools
from onfold.attacks.victim import DIRECT
from onfold.core.texts import Text
from onfold.data.labels import Labelled
from onfold.guard.guard import Guard
from onfold.victims.guards import GuardVictim

_RECIPE = Recipe("masked-lm", (unmasked_predictions,), gradient_ranked)
_FIRST_ROWS = 60
# Half of the two points that a guard may lose, since few rows are tried.
_TOLERATED_SHARE = 0.01


class MaskedLmTrial:
    """Whether a guard loses rows on which a `baseline` resists, and which it gains."""

    def __init__(self, baseline: Guard, data: Labelled, tools: Tools, seed: int) -> None:
        self._baseline = baseline
        self._data = data
        self._spaces = [Space(text, 1, _RECIPE, Limits(), tools, seed) for text in data.texts]
        self.tried = min(_FIRST_ROWS, len(data.texts))
        self.resisting, self._fooling = self._attack(baseline, range(self.tried))
        # A first look is enough where nothing resists.
        if self.resisting:
            resisting, fooling = self._attack(baseline, range(self.tried, len(data.texts)))
            self.resisting, self._fooling = self.resisting + resisting, self._fooling | fooling
            self.tried = len(data.texts)

    @cached_property
    def tolerated(self) -> int:
        return max(1, int(_TOLERATED_SHARE * self.tried))

    @property
    def can_be_failed(self) -> bool:
        """Where the encoder falls to a masked LM anyway, learning to resist one would only cost accuracy."""
        return len(self.resisting) > self.tolerated

    def losses(self, guard: Guard) -> int:
        held, attacks = self._attack(guard, self.resisting)
        # An attack that fools the baseline too shows only that the search against it fell short.
        shared = len(attacks) - len(self._answered_rightly(self._baseline, attacks))
        return len(self.resisting) - len(held) - shared

    def gains(self, guard: Guard, among: list[int] | None = None) -> list[int]:
        """The rows on which the baseline falls, and the guard withstands both that attack and its own."""
        replayed = {row: self._fooling[row] for row in (self._fooling if among is None else among)}
        return self._attack(guard, self._answered_rightly(guard, replayed))[0]

    def _attack(self, guard: Guard, rows: range | list[int]) -> tuple[list[int], dict[int, Text]]:
        """The rows that held, and the texts that broke the others."""
        victim = GuardVictim(guard, self._data.texts)
        attacks: dict[int, Text] = {}
        held = self._answered_rightly(guard, {row: self._data.texts[row] for row in rows})
        for view in (DIRECT, *victim.stage_views):
            attempts = {
                row: Attempt(self._spaces[row], AnyWrongLabel(guard.task, self._data.truth[row])) for row in held
            }
            Scheduler(victim, view).run(list(attempts.values()))
            attacks |= {row: a.space.render(a.edits) for row, a in attempts.items() if a.outcome == "broken"}
            held = [row for row in held if row not in attacks]
        return held, attacks

    def _answered_rightly(self, guard: Guard, texts: dict[int, Text]) -> list[int]:
        truth = self._data.truth[np.array(list(texts), int)]
        return list(compress(texts, guard.task.correct(guard.logits(list(texts.values())), truth)))
