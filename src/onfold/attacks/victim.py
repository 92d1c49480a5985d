"""What the scheduler needs from whatever it attacks."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from onfold.attacks.requests import Estimate
from onfold.attacks.space import Space
from onfold.core.task import Task
from onfold.core.texts import Text
from onfold.lexicon.words import Span

# A view is a set of scores to steer by. This one is the victim's own answer.
DIRECT = "direct"
# The undefended model's scores.
GUIDED = "guided"
# The victim's answer and its suspicion: the goal is to be wrong and unflagged.
EVASIVE = "evasive"


@dataclass(frozen=True)
class Observation:
    """`excess` is how far each suspicion lies above the threshold, in standard deviations of clean text."""

    logits: np.ndarray
    steering: np.ndarray
    flagged: np.ndarray
    suspicion: np.ndarray
    excess: np.ndarray

    @classmethod
    def of(cls, logits: np.ndarray) -> "Observation":
        unknown = np.full(len(logits), np.nan)
        return cls(logits, logits, np.zeros(len(logits), bool), unknown, unknown)

    def __getitem__(self, rows: slice) -> "Observation":
        return Observation(*(column[rows] for column in vars(self).values()))


@dataclass(frozen=True)
class Question:
    """An `Estimate`, with the weight of each logit in the margin."""

    space: Space
    request: Estimate
    direction: np.ndarray


class Victim(ABC):
    task: Task
    undefended: "Victim | None" = None
    is_random: bool = False
    has_detector: bool = False
    # Views of single stages, beyond the three above. The first masks the least, so every search follows it.
    stage_views: tuple[str, ...] = ()
    departures: tuple[str, ...] = ()
    # What cannot change a certified answer, if the victim certifies any.
    certificate: str | None = None

    @abstractmethod
    def identity(self) -> str:
        """What tells this victim from another when an audit resumes."""

    @abstractmethod
    def portable(self) -> Callable[[str], "Victim"]:
        """What makes this victim again, on a given device, after being pickled and sent to another machine."""

    @abstractmethod
    def _observe(self, texts: Sequence[Text], view: str, fresh: bool) -> Observation: ...

    def _estimate(self, questions: Sequence[Question], view: str) -> Sequence[np.ndarray | None]:
        return [None] * len(questions)

    def certifies(self, text: Text) -> bool:
        return False

    def withstands(self, space: Space) -> bool:
        """Whether it is proved that no text of the space gets another answer than its original."""
        return False

    def certificate_covers(self, text: Text, edits: Sequence[Span]) -> bool:
        return False

    def observe(self, texts: Sequence[Text], view: str = DIRECT, fresh: bool = False) -> Observation:
        """A `fresh` observation uses no cache."""
        if view != GUIDED or self.undefended is None:
            return self._observe(texts, view, fresh)
        own = self._observe(texts, DIRECT, fresh)
        return Observation(own.logits, self.undefended.observe(texts).logits, own.flagged, own.suspicion, own.excess)

    def estimate(self, questions: Sequence[Question], view: str) -> Sequence[np.ndarray | None]:
        if view == GUIDED and self.undefended:
            return self.undefended.estimate(questions, DIRECT)
        return self._estimate(questions, view)
