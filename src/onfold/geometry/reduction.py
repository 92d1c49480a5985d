"""Coordinates in which a flow is affordable, and that still show what they leave out."""

import torch
from torch import Tensor, nn


class Reduction(nn.Module):
    """The leading principal components, and the log length of the discarded residual, each standardised."""

    center: Tensor
    basis: Tensor
    mean: Tensor
    spread: Tensor

    def __init__(self, width: int, components: int) -> None:
        super().__init__()
        self.register_buffer("center", torch.zeros(width))
        self.register_buffer("basis", torch.zeros(width, components))
        self.register_buffer("mean", torch.zeros(components + 1))
        self.register_buffer("spread", torch.ones(components + 1))

    def learn(self, points: Tensor) -> None:
        self.center.copy_(points.mean(0))
        self.basis.copy_(principal_axes(points - self.center)[1][:, : self.basis.shape[1]])
        raw = self(points)
        self.mean.copy_(raw.mean(0))
        self.spread.copy_(raw.std(0).clamp(min=1e-6))

    def forward(self, points: Tensor) -> Tensor:
        components, residual = self._split(points)
        return (torch.cat([components, _length(residual).log()], 1) - self.mean) / self.spread

    def restore(self, coordinates: Tensor, points: Tensor) -> Tensor:
        """The points at new coordinates. Each residual keeps its direction."""
        raw, residual = coordinates * self.spread + self.mean, self._split(points)[1]
        return self.center + raw[:, :-1] @ self.basis.T + residual * raw[:, -1:].exp() / _length(residual)

    def _split(self, points: Tensor) -> tuple[Tensor, Tensor]:
        components = (points - self.center) @ self.basis
        return components, points - self.center - components @ self.basis.T


def principal_axes(centered: Tensor) -> tuple[Tensor, Tensor]:
    """Variances, largest first, and their axes as columns."""
    # Double precision is needed for the small variances, and MPS has none.
    points = centered.cpu().double()
    variances, axes = torch.linalg.eigh(points.T @ points / len(points))
    return variances.flip(0).clamp(min=0).float().to(centered), axes.flip(1).float().to(centered)


def _length(residual: Tensor) -> Tensor:
    return residual.norm(dim=1, keepdim=True).clamp(min=1e-8)
