"""One vector for each text from the states of an inner layer, and the way back."""

from dataclasses import dataclass
from typing import Literal

from torch import Tensor

from onfold.backbones.tokens import Batch


@dataclass(frozen=True)
class Pooling:
    layer: int
    mode: Literal["first", "last", "mean"]

    def read(self, states: Tensor, batch: Batch) -> Tensor:
        return batch.mean(states) if self.mode == "mean" else states[self._positions(batch)]

    def write(self, states: Tensor, batch: Batch, vectors: Tensor) -> Tensor:
        """The least change of `states` after which `read` gives `vectors`."""
        if self.mode == "mean":
            return states + (vectors - batch.mean(states))[batch.owners]
        return states.index_put((self._positions(batch),), vectors)

    def _positions(self, batch: Batch) -> Tensor:
        return batch.starts if self.mode == "first" else batch.starts + batch.sizes - 1
