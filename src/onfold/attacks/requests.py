"""What a search yields, and what it is sent back."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from onfold.attacks.space import Edits


@dataclass(frozen=True)
class Try:
    """Score these. The scheduler ends the search when one of them reaches the goal within the limits.

    A `probe`, such as a text with a word deleted, is scored but never counts as an attack.
    """

    candidates: Sequence[Edits]
    probe: bool = False


class Scores(NamedTuple):
    margins: np.ndarray
    reached: np.ndarray


@dataclass(frozen=True)
class Estimate:
    """Ask what each of `moves` would do to the margin at `edits`, to first order. None comes back from a black box."""

    edits: Edits
    moves: Sequence[tuple[int, str]]
