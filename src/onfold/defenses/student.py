"""A copy of the user's model that a defense trains."""

import copy
import math
import time
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from onfold.backbones.cut import Cut, Visit
from onfold.backbones.descent import Descent, label_loss
from onfold.backbones.devices import mixed_precision
from onfold.backbones.tokens import Batch, shuffled_by_length
from onfold.core.progress import progress
from onfold.core.texts import Text
from onfold.defenses.base import Material

_WARM_UP = 20


class Student:
    """Dropout stays off, so that a search for the worst case meets the same model at each step."""

    def __init__(self, material: Material) -> None:
        self.material = material
        backbone = material.backbone
        self.model = copy.deepcopy(backbone.model).float().requires_grad_().eval()
        if backbone.device.type == "cpu":
            # The fused attention kernel has a slow backward pass in bfloat16.
            self.model.set_attn_implementation("eager")
        self.tokens = backbone.tokenize(material.texts)
        self.truth = torch.as_tensor(material.truth, device=backbone.device)
        with torch.no_grad():
            self._cut = Cut(self.model, backbone.tokenize.pad_id, self.batch([0]))
        self.head = self._cut.head
        self.word_table: Tensor = self.model.get_input_embeddings().weight

    def batch(self, rows: list[int], texts: Sequence[Text] | None = None, spans: bool = False) -> Batch:
        """Training rows, or `texts` that stand in for them."""
        backbone = self.material.backbone
        tokens = [self.tokens[row] for row in rows] if texts is None else backbone.tokenize(texts, spans)
        return Batch(rows, tokens, backbone.device)

    def embed(self, batch: Batch, edit: Callable[[Tensor], Tensor] | None = None) -> Tensor:
        """`edit` changes the (tokens, width) word embeddings."""
        with mixed_precision(batch.device):
            return self._cut.embed(batch, Visit(0, edit) if edit else None)

    def logits(self, batch: Batch, edit: Callable[[Tensor], Tensor] | None = None) -> Tensor:
        return self.head(self.embed(batch, edit))

    def loss(self, logits: Tensor, batch: Batch) -> Tensor:
        return label_loss(logits, self.truth[batch.rows], self.material.backbone.task)

    def train(self, learn: Callable[[list[int]], object], epochs: float, rate: float, batch_size: int) -> float:
        """`learn` adds the gradient for some rows. Returns the share of the steps that there was time for."""
        order = [rows for _ in range(math.ceil(epochs)) for rows in shuffled_by_length(self.tokens, batch_size)]
        planned = math.ceil(len(order) * epochs / math.ceil(epochs))
        descent = Descent(self.model.parameters(), rate, planned, min(_WARM_UP, planned // 4))
        start = time.monotonic()
        with progress("Training", planned, "step") as bar:
            for step, rows in enumerate(order):
                if step == _WARM_UP:
                    affordable = self.material.seconds_left * step / (time.monotonic() - start)
                    descent.steps = bar.total = int(min(planned, step + max(0, affordable)))
                if step >= descent.steps:
                    break
                learn(rows)
                descent.step()
                bar.update()
        return descent.steps / planned
