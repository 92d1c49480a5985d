"""Mean distance to the nearest training embeddings."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from onfold.backbones.backbone import Encoded
from onfold.core.settings import Count
from onfold.defenses.base import DEFENSES, Detector, Material
from onfold.geometry.distances import nearest_distances


@dataclass(frozen=True, kw_only=True)
class KnnSettings:
    neighbours: Count = 10
    max_points: Count = 8000


@DEFENSES.register("knn")
class NearestNeighbours(Detector):
    Settings = KnnSettings
    points: Tensor

    def __init__(self, settings: KnnSettings, count: int, width: int) -> None:
        super().__init__(settings, count=count, width=width)
        self.register_buffer("points", torch.zeros(count, width))

    @classmethod
    def fit(cls, material: Material, settings: KnnSettings) -> Self:
        points = material.encoded().embeddings
        points = points[torch.randperm(len(points))[: settings.max_points]]
        detector = cls(settings, *points.shape)
        detector.points.copy_(points)
        return detector

    def suspicion(self, encoded: Encoded) -> Tensor:
        return nearest_distances(encoded.embeddings, self.points, self.settings.neighbours).mean(1)
