"""Mahalanobis distance to the nearest class (Lee et al. 2018)."""

from typing import Self

import numpy as np
import torch
from torch import Tensor

from onfold.backbones.backbone import Encoded
from onfold.defenses.base import DEFENSES, Detector, Material, NoSettings
from onfold.geometry.reduction import principal_axes

# Added to every variance, as a share of their mean. Embeddings have many directions that barely vary.
_SHRINKAGE = 1e-3
_MAX_CLASSES = 256


@DEFENSES.register("mahalanobis")
class Mahalanobis(Detector):
    means: Tensor
    whitening: Tensor

    def __init__(self, settings: NoSettings, width: int, classes: int) -> None:
        super().__init__(settings, width=width, classes=classes)
        self.register_buffer("means", torch.zeros(classes, width))
        self.register_buffer("whitening", torch.zeros(width, width))

    @classmethod
    def fit(cls, material: Material, settings: NoSettings) -> Self:
        points = material.encoded().embeddings
        _, classes, counts = np.unique(material.truth, axis=0, return_inverse=True, return_counts=True)
        groups = [points[classes.ravel() == value] for value in np.argsort(-counts)[:_MAX_CLASSES]]
        variances, axes = principal_axes(torch.cat([group - group.mean(0) for group in groups]))
        detector = cls(settings, points.shape[1], len(groups))
        detector.whitening.copy_(axes / (variances + _SHRINKAGE * variances.mean() + 1e-12).sqrt())
        detector.means.copy_(torch.stack([group.mean(0) for group in groups]).cpu() @ detector.whitening)
        return detector

    def suspicion(self, encoded: Encoded) -> Tensor:
        whitened = encoded.embeddings @ self.whitening
        return torch.cdist(whitened, self.means, compute_mode="donot_use_mm_for_euclid_dist").amin(1)
