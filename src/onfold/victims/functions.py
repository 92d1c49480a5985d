"""Any function from texts to scores, attacked as a black box."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy.special import logit

from onfold.attacks.victim import Observation, Victim
from onfold.core.errors import DataError, first_line
from onfold.core.seeds import digest
from onfold.core.task import Task
from onfold.core.texts import Text

_TINY = 1e-300
_REPEATS = 4


class FunctionVictim(Victim):
    """It may return logits or probabilities, (texts, labels) or (texts,), or the pipeline's lists of dicts.

    What kind they are, and whether they are random, is found out on `probes`.
    """

    def __init__(
        self,
        function: Callable[[list[Text]], Any],
        probes: list[Text],
        labels: Sequence[str] | None,
        multi_label: bool,
        undefended: Victim | None,
    ) -> None:
        self._function = function
        self._labels = tuple(labels or (undefended.task.labels if undefended else ()))
        self.undefended = undefended
        # A text that the function fails on will be recorded as an error. If it fails on all, the user should see why.
        probes = [text for text in probes if self._answers(text)] or probes
        scores, *again = (self._scores(probes) for _ in range(_REPEATS))
        multi_label = multi_label or bool(undefended and undefended.task.multi_label)
        width = scores.shape[1] if multi_label else max(2, scores.shape[1])
        self.task = Task(self._labels or tuple(f"LABEL_{index}" for index in range(width)), multi_label)
        if len(self.task.labels) != width:
            raise DataError(f"The function gives {width} scores a text, but there are {len(self._labels)} labels.")
        bounded = ((scores >= 0) & (scores <= 1)).all()
        independent = multi_label or scores.shape[1] == 1
        self._probabilities = bounded and (independent or np.allclose(scores.sum(1), 1, atol=0.02))
        self.is_random = not all(np.allclose(scores, other, rtol=1e-3, atol=1e-4) for other in again)
        name = getattr(function, "__qualname__", type(function).__qualname__)
        self._identity = digest([name, None if self.is_random else scores.round(2).tolist()])

    def identity(self) -> str:
        return self._identity

    def portable(self) -> Callable[[str], Victim]:
        alone, make_undefended = copy.copy(self), self.undefended and self.undefended.portable()
        alone.undefended = None

        def make(device: str) -> Victim:
            alone.undefended = make_undefended(device) if make_undefended else None
            return alone

        return make

    def _observe(self, texts: Sequence[Text], view: str, fresh: bool) -> Observation:
        scores = self._scores(list(texts))
        one_score = scores.shape[1] < len(self.task.labels)
        if self._probabilities:
            independent = one_score or self.task.multi_label
            scores = logit(scores.clip(_TINY, 1 - 1e-16)) if independent else np.log(scores.clip(_TINY))
        scores = scores.clip(-1e30, 1e30)
        return Observation.of(np.hstack([np.zeros_like(scores), scores]) if one_score else scores)

    def _answers(self, text: Text) -> bool:
        try:
            return bool(not np.isnan(self._scores([text])).any())
        except Exception:
            return False

    def _scores(self, texts: list[Text]) -> np.ndarray:
        answer = self._function(texts)
        try:
            if isinstance(answer, list) and isinstance(answer[0], list) and isinstance(answer[0][0], dict):
                self._labels = self._labels or tuple(sorted(entry["label"] for entry in answer[0]))
                by_name = ({entry["label"]: entry["score"] for entry in row} for row in answer)
                answer = [[row[label] for label in self._labels] for row in by_name]
            scores = np.array(answer.tolist() if hasattr(answer, "tolist") else answer, dtype=float)
            if scores.ndim not in (1, 2) or len(scores) != len(texts):
                raise ValueError(f"its shape is {scores.shape} for {len(texts)} texts")
        except (ValueError, TypeError, KeyError, IndexError) as error:
            raise DataError(
                f"Cannot read the function's answer ({first_line(error)}). Return a row of scores for each text."
            ) from error
        return scores.reshape(len(texts), -1)
