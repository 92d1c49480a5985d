"""A continuous normalizing flow on a Riemannian metric."""

import math

import torch
from torch import Tensor, nn
from torchdiffeq import odeint

from onfold.geometry.metric import StratifiedMetric


class VectorField(nn.Module):
    """f(t, z): two tanh layers, whose Jacobian has an exact trace at the cost of one more matrix product."""

    def __init__(self, dimension: int, hidden: int) -> None:
        super().__init__()
        self.first = nn.Linear(dimension, hidden)
        self.clock = nn.Parameter(torch.zeros(2, hidden))
        self.second = nn.Linear(hidden, hidden)
        self.last = nn.Linear(hidden, dimension)
        # The flow starts as the identity.
        nn.init.zeros_(self.last.weight)
        nn.init.zeros_(self.last.bias)

    def coupling(self) -> Tensor:
        """C with tr(∂f/∂z) = h₂′ᵀ C h₁′. It depends only on the weights."""
        return self.second.weight * (self.first.weight @ self.last.weight).T

    def forward(self, time: Tensor, points: Tensor, coupling: Tensor) -> tuple[Tensor, Tensor]:
        """The velocity, and tr(∂f/∂z)."""
        first = (self.first(points) + time * self.clock[0]).tanh()
        second = (self.second(first) + time * self.clock[1]).tanh()
        return self.last(second), ((1 - second.square()) @ coupling * (1 - first.square())).sum(-1)


class RiemannianFlow(nn.Module):
    """Carries data at t = 0 to a standard normal at t = 1, in fixed steps so that no score depends on its batch."""

    def __init__(self, metric: StratifiedMetric, dimension: int, hidden: int, steps: int) -> None:
        super().__init__()
        self.metric = metric
        self.field = VectorField(dimension, hidden)
        self._steps = steps

    def forward(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """The latent points, and the log density of `points` with respect to the volume √det G dz.

        log p(z₀) = log p₁(z₁) + ∫ div_G f dt, with div_G f = tr(∂f/∂z) + ½ f·∇ log det G. The second term
        integrates to ½ log det G(z₁) − ½ log det G(z₀), and its first half cancels against the volume factor of
        the normal base density p₁.
        """
        latent, trace = self.transport(points)
        base = -0.5 * (latent.square().sum(1) + latent.shape[1] * math.log(2 * math.pi))
        return latent, base + trace - 0.5 * self.metric.log_det(points)

    def log_density(self, points: Tensor) -> Tensor:
        return self(points)[1]

    def transport(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """z₁ and ∫ tr(∂f/∂z) dt."""
        coupling = self.field.coupling()

        def derivative(time: Tensor, state: Tensor) -> Tensor:
            velocity, trace = self.field(time, state[:, :-1], coupling)
            return torch.cat([velocity, trace[:, None]], 1)

        times = torch.linspace(0, 1, self._steps + 1, device=points.device, dtype=points.dtype)
        end = odeint(derivative, nn.functional.pad(points, (0, 1)), times, method="rk4")[-1]
        return end[:, :-1], end[:, -1]
