"""Adversarial Sparse Convex Combination (Dong et al., ICLR 2021)."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from onfold.backbones.tokens import Batch
from onfold.core.settings import Count, Positive, Weight
from onfold.defenses import hulls
from onfold.defenses.base import DEFENSES, Material
from onfold.defenses.retrained import Retrained, RetrainSettings
from onfold.defenses.student import Student


@dataclass(frozen=True, kw_only=True)
class AsccSettings(RetrainSettings):
    synonyms: Count = 8
    hull_steps: Count = 5
    hull_rate: Positive = 10.0
    # The paper's α and β.
    entropy_weight: Weight = 10.0
    divergence_weight: Weight = 4.0


@DEFENSES.register("ascc")
class Ascc(Retrained):
    """Trains against the worst point of each word's hull, pushed towards a corner so that it is nearly a word."""

    Settings = AsccSettings
    _synonyms: Tensor

    @property
    def departures(self) -> Sequence[str]:
        return self.unlike_the_paper("ASCC", f"takes {self.settings.hull_steps} steps among synonyms of one token")

    def training_material(self, material: Material) -> Material:
        count, backbone = self.settings.synonyms, material.backbone
        table = hulls.corner_table(hulls.token_synonyms(material, count), len(backbone.tokenizer), count)
        self._synonyms = table.to(backbone.device)
        return material

    def learn(self, student: Student, rows: list[int]) -> None:
        batch = student.batch(rows)
        clean = student.logits(batch)
        corners = torch.column_stack([batch.ids, self._synonyms[batch.ids]])
        weights = worst_weights(student, batch, corners, clean.detach(), self.settings)
        divergence = _divergence(student, batch, corners, weights, clean)
        (student.loss(clean, batch) + self.settings.divergence_weight * divergence).backward()


def worst_weights(student: Student, batch: Batch, corners: Tensor, clean: Tensor, settings: AsccSettings) -> Tensor:
    """Maximise the divergence from the clean answer, less α times the weights' mean entropy."""
    # At exactly equal weights the entropy has no slope.
    scores = (1e-3 * torch.randn(corners.shape, device=batch.device)).requires_grad_()
    optimizer = torch.optim.Adam([scores], settings.hull_rate, weight_decay=2e-5, maximize=True)
    for _ in range(settings.hull_steps):
        weights = hulls.hull_weights(scores, corners)
        entropy = batch.mean(-(weights * weights.clamp(min=1e-12).log()).sum(1)).mean()
        gain = _divergence(student, batch, corners, weights, clean) - settings.entropy_weight * entropy
        (scores.grad,) = torch.autograd.grad(gain * len(batch.rows), scores)
        optimizer.step()
    return hulls.hull_weights(scores.detach(), corners)


def _divergence(student: Student, batch: Batch, corners: Tensor, weights: Tensor, clean: Tensor) -> Tensor:
    """KL(clean ‖ moved). Each label of a multi-label model is a distribution of its own."""
    move = partial(hulls.move_within_hull, weights=weights, corners=corners, table=student.word_table)
    both = torch.stack([clean, student.logits(batch, move)])
    if student.material.backbone.task.multi_label:
        both = torch.stack([both, torch.zeros_like(both)], -1)
    before, after = both.log_softmax(-1)
    return (before.exp() * (before - after)).sum() / len(clean)
