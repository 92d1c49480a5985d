"""FreeLB (Zhu et al., ICLR 2020). FreeLB++ (Li et al., EMNLP 2021) is `max_norm=0` with more, smaller steps."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from onfold.backbones.tokens import Batch
from onfold.core.settings import Count, Positive, Weight
from onfold.defenses.base import DEFENSES
from onfold.defenses.retrained import Retrained, RetrainSettings
from onfold.defenses.student import Student


@dataclass(frozen=True, kw_only=True)
class FreeLbSettings(RetrainSettings):
    ascent_steps: Count = 3
    ascent_rate: Positive = 0.1
    start_norm: Weight = 0.05
    # Of one text's perturbation. Zero lifts the bound.
    max_norm: Weight = 0.6


@DEFENSES.register("freelb")
class FreeLb(Retrained):
    """Perturbs word embeddings by gradient ascent, and learns from every step on the way."""

    Settings = FreeLbSettings

    @property
    def departures(self) -> Sequence[str]:
        return self.unlike_the_paper("FreeLB")

    def learn(self, student: Student, rows: list[int]) -> None:
        settings, batch = self.settings, student.batch(rows)
        shift = torch.empty(len(batch.ids), student.word_table.shape[1], device=batch.device).uniform_(-1, 1)
        shift *= settings.start_norm / (batch.sizes[batch.owners, None] * shift.shape[1]).sqrt()
        for _ in range(settings.ascent_steps):
            logits = student.logits(batch, shift.requires_grad_().add)
            (student.loss(logits, batch) / settings.ascent_steps).backward()
            shift = ascended(shift.detach(), torch.as_tensor(shift.grad), batch, settings)


def ascended(shift: Tensor, gradient: Tensor, batch: Batch, settings: FreeLbSettings) -> Tensor:
    shift = shift + settings.ascent_rate * gradient / batch.norms(gradient).clamp(min=1e-12)
    return shift * (settings.max_norm / batch.norms(shift)).clamp(max=1) if settings.max_norm else shift
