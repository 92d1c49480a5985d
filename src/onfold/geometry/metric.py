"""A Riemannian metric that differs from stratum to stratum."""

import torch
from torch import Tensor, nn

_HIDDEN = 32


class StratifiedMetric(nn.Module):
    """G(z) = Σₖ αₖ(z) (Lₖ(z) Lₖ(z)ᵀ + εI), where the gate α sums to 1 and each Lₖ is (dimension, rank)."""

    def __init__(self, dimension: int, experts: int, rank: int, epsilon: float) -> None:
        super().__init__()
        self.epsilon = epsilon
        self.features = nn.Sequential(nn.Linear(dimension, _HIDDEN), nn.Tanh())
        self.gate = nn.Linear(_HIDDEN, experts)
        self.experts = nn.Linear(_HIDDEN, experts * rank * dimension)
        self._shape = (experts, rank, dimension)

    def forward(self, points: Tensor) -> Tensor:
        """(..., dimension) -> (..., dimension, dimension)"""
        factor = self._factor(points)
        return factor.mT @ factor + self.epsilon * torch.eye(points.shape[-1], device=points.device)

    def squared_length(self, points: Tensor, vectors: Tensor) -> Tensor:
        """vᵀ G(z) v, without forming G."""
        weights, factors = self._parts(points)
        along = (factors * vectors[..., None, None, :]).sum(-1).square().sum(-1)
        return (weights * along).sum(-1) + self.epsilon * vectors.square().sum(-1)

    def log_det(self, points: Tensor) -> Tensor:
        """By the determinant lemma, on a matrix of side experts × rank."""
        factor = self._factor(points)
        small = torch.eye(factor.shape[-2], device=points.device) + factor @ factor.mT / self.epsilon
        diagonal = torch.linalg.cholesky(small).diagonal(dim1=-2, dim2=-1)
        return 2 * diagonal.log().sum(-1) + points.shape[-1] * torch.tensor(self.epsilon).log()

    def _parts(self, points: Tensor) -> tuple[Tensor, Tensor]:
        features = self.features(points)
        return self.gate(features).softmax(-1), self.experts(features).unflatten(-1, self._shape)

    def _factor(self, points: Tensor) -> Tensor:
        """F with G = FᵀF + εI."""
        weights, factors = self._parts(points)
        return (factors * (weights + 1e-12).sqrt()[..., None, None]).flatten(-3, -2)
