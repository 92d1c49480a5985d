"""Subspace Defense (Zheng et al. 2024)."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor, nn

from onfold.backbones.backbone import Backbone, Encoded
from onfold.core.settings import Count, Weight, Whole
from onfold.defenses.base import DEFENSES, Detector, Material, Purifier
from onfold.geometry.distances import hsic
from onfold.geometry.reduction import principal_axes


@dataclass(frozen=True, kw_only=True)
class SubspaceSettings:
    # By default twice the number of labels.
    components: Count | None = None
    # With no steps, the subspace is that of the top singular vectors.
    training_steps: Whole = 200
    independence_weight: Weight = 1.0


@DEFENSES.register("subspace")
class Subspace(Detector, Purifier):
    """Keeps the part of an embedding that lies in the subspace of clean ones. The rest is the suspicion."""

    Settings = SubspaceSettings
    center: Tensor

    def __init__(self, settings: SubspaceSettings, width: int, components: int) -> None:
        super().__init__(settings, width=width, components=components)
        self.basis = nn.Parameter(torch.zeros(width, components))
        self.register_buffer("center", torch.zeros(width))

    @classmethod
    def fit(cls, material: Material, settings: SubspaceSettings) -> Self:
        backbone, encoded = material.backbone, material.encoded()
        components = min(settings.components or 2 * len(backbone.task.labels), backbone.width)
        defense = cls(settings, backbone.width, components).to(backbone.device)
        defense.center.copy_(encoded.embeddings.mean(0))
        variances, axes = principal_axes(encoded.embeddings - defense.center)
        defense.basis.data.copy_(axes[:, :components])
        optimizer = torch.optim.Adam([defense.basis], 1e-3)
        for _ in range(settings.training_steps):
            batch = encoded.take(torch.randperm(len(encoded.texts))[:256].tolist())
            kept = defense.purify(batch, backbone)
            discarded = batch.embeddings - kept
            loss = discarded.square().sum(1).mean() / variances.sum().clamp(min=1e-12)
            loss = loss + (backbone.head(kept) - batch.logits).square().mean()
            optimizer.zero_grad()
            (loss + settings.independence_weight * hsic(kept, discarded)).backward(inputs=[defense.basis])
            optimizer.step()
        return defense

    @property
    def departures(self) -> list[str]:
        return ["Subspace Defense learns its subspace on a frozen encoder, to keep the model's own logits."]

    def purify(self, encoded: Encoded, backbone: Backbone | None = None) -> Tensor:
        return self.center + (encoded.embeddings - self.center) @ self.basis @ self.basis.T

    def suspicion(self, encoded: Encoded) -> Tensor:
        return (encoded.embeddings - self.purify(encoded)).norm(dim=1)
