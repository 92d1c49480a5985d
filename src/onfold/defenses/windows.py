"""Reads a long text in overlapping windows instead of cutting it off."""

import math
from dataclasses import dataclass
from itertools import product
from typing import Self

import numpy as np

from onfold.backbones.tokens import Tokenizer
from onfold.core.errors import DataError
from onfold.core.task import Task
from onfold.core.texts import Text, fields
from onfold.defenses.base import DEFENSES, Defense, Material

MAX_WINDOWS = 4096
_MAX_OVERLAP = 64
# A window cut out of a text may take a few more tokens than it did in place.
_SLACK = 4


@dataclass(frozen=True, kw_only=True)
class WindowSettings:
    protect: str | None = None


@DEFENSES.register("windows")
class Windows(Defense):
    """The answer is the windows' mean, or the worst window for a protected label or a multi-label model."""

    Settings = WindowSettings

    def __init__(self, settings: WindowSettings, protected: int | None) -> None:
        super().__init__(settings, protected=protected)
        self._protected = protected

    @classmethod
    def fit(cls, material: Material, settings: WindowSettings) -> Self:
        return cls(settings, None if settings.protect is None else material.backbone.task.index(settings.protect))

    def cuts(self, text: Text, tokenize: Tokenizer) -> list[tuple[slice, ...]]:
        """For each window, the characters that it takes of each field."""
        parts = fields(text)
        room = tokenize.room(len(parts))
        if sum(len(part.encode()) + 1 for part in parts) <= room or not tokenize.has_spans:
            return [(slice(0, None),) * len(parts)]
        starts = [tokenize.token_starts(part) for part in parts]
        # The shorter field of a pair gets what it needs, up to half.
        rooms = [room - min(len(other), room // 2) for other in starts[::-1]] if len(parts) == 2 else [room]
        cuts = [_cut(*arguments) for arguments in zip(starts, rooms, strict=True)]
        if (count := math.prod(map(len, cuts))) > MAX_WINDOWS:
            raise DataError(f"A text needs {count:,} windows and the limit is {MAX_WINDOWS:,}. Split it.")
        return list(product(*cuts))

    def split(self, text: Text, tokenize: Tokenizer) -> list[Text]:
        return [window_of(text, cut) for cut in self.cuts(text, tokenize)]

    def merge(self, logits: np.ndarray, task: Task) -> np.ndarray:
        """(windows, labels) -> (labels,)"""
        if task.multi_label:
            return logits.max(0)
        if self._protected is None:
            return logits.mean(0)
        return logits[task.margins(logits, np.arange(logits.shape[1]) == self._protected).argmax()]


def window_of(text: Text, cut: tuple[slice, ...]) -> Text:
    return text[cut[0]] if isinstance(text, str) else (text[0][cut[0]], text[1][cut[1]])


def _cut(starts: list[int], room: int) -> list[slice]:
    """As few windows as will do, of one length. `starts` are the tokens' first characters."""
    if len(starts) <= room:
        return [slice(0, None)]
    room = max(room - _SLACK, room * 3 // 4, 2)
    overlap = min(_MAX_OVERLAP, room // 3)
    count = math.ceil((len(starts) - overlap) / (room - overlap))
    step = math.ceil((len(starts) - overlap) / count)
    edges = [0, *starts[1:]]
    ends = ((first, first + step + overlap) for first in range(0, len(starts) - overlap, step))
    return [slice(edges[first], edges[last] if last < len(edges) else None) for first, last in ends]
