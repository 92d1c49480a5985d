"""What a classifier's logits mean."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, softmax

from onfold.core.errors import SettingsError

# A row's truth has one entry a label: it applies, it does not, or the data does not say.
YES, NO, UNKNOWN = 1, 0, -1


@dataclass(frozen=True)
class Task:
    labels: tuple[str, ...]
    multi_label: bool = False

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        return expit(logits) if self.multi_label else softmax(logits, axis=-1)

    def margins(self, logits: np.ndarray, truth: np.ndarray) -> np.ndarray:
        """Positive while the answer is right. A multi-label answer is as good as its worst known label."""
        if self.multi_label:
            return np.where(truth == UNKNOWN, np.inf, np.where(truth == YES, logits, -logits)).min(-1)
        return np.where(truth == YES, logits, -np.inf).max(-1) - np.where(truth == YES, -np.inf, logits).max(-1)

    def decide(self, logits: np.ndarray) -> np.ndarray:
        """The answers, in the form of a truth."""
        if self.multi_label:
            return (logits > 0).astype(np.int8)
        return np.eye(len(self.labels), dtype=np.int8)[logits.argmax(-1)]

    def correct(self, logits: np.ndarray, truth: np.ndarray) -> np.ndarray:
        return ((self.decide(logits) == truth) | (truth == UNKNOWN)).all(-1)

    def confidence(self, logits: np.ndarray) -> np.ndarray:
        """The margin of the answer given."""
        return self.margins(logits, self.decide(logits))

    def describe(self, truth: Sequence[int] | np.ndarray) -> str:
        return ", ".join(label for label, value in zip(self.labels, truth, strict=True) if value == YES) or "none"

    def index(self, label: str) -> int:
        names = [name.casefold() for name in self.labels]
        if label.casefold() in names:
            return names.index(label.casefold())
        if label.isdecimal() and int(label) < len(names):
            return int(label)
        raise SettingsError(f"The model has no label {label!r}. Choose from: {', '.join(self.labels)}.")
