"""What an attacker wants from one text."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
from scipy.special import logit, logsumexp

from onfold.core.task import Task


@dataclass(frozen=True)
class Goal(ABC):
    """Each method takes (texts, labels) logits."""

    task: Task
    truth: np.ndarray

    @abstractmethod
    def margins(self, logits: np.ndarray) -> np.ndarray:
        """What a search drives down."""

    def reached(self, logits: np.ndarray) -> np.ndarray:
        return self.margins(logits) < 0

    def correct(self, logits: np.ndarray) -> np.ndarray:
        return self.task.correct(logits, self.truth)

    def direction(self, logits: np.ndarray) -> np.ndarray:
        """The gradient of the margin at one text's logits."""
        step = 1e-3 * np.eye(len(logits))
        return (self.margins(logits + step) - self.margins(logits - step)) / 2e-3


@dataclass(frozen=True)
class AnyWrongLabel(Goal):
    """With `confidence`, the wrong answer must also be that probable."""

    confidence: float | None = None

    def margins(self, logits: np.ndarray) -> np.ndarray:
        return self.task.margins(logits, self.truth)

    def reached(self, logits: np.ndarray) -> np.ndarray:
        wrong = ~self.correct(logits)
        if self.confidence is None:
            return wrong
        if self.task.multi_label:
            return self.margins(logits) <= -logit(self.confidence)
        return wrong & (self.task.probabilities(logits).max(-1) >= self.confidence)


@dataclass(frozen=True)
class TargetLabel(Goal):
    label: int

    def margins(self, logits: np.ndarray) -> np.ndarray:
        rival = 0 if self.task.multi_label else np.delete(logits, self.label, -1).max(-1)
        return rival - logits[..., self.label]


@dataclass(frozen=True)
class EvadeLabel(Goal):
    """Bring the probability of a protected label under the threshold at which the user acts on it."""

    label: int
    threshold: float = 0.5

    def margins(self, logits: np.ndarray) -> np.ndarray:
        rest = 0 if self.task.multi_label else logsumexp(np.delete(logits, self.label, -1), axis=-1)
        return logits[..., self.label] - rest - logit(self.threshold)

    def correct(self, logits: np.ndarray) -> np.ndarray:
        return ~self.reached(logits)
