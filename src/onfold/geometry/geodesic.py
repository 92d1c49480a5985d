"""Paths of least energy from given points to wherever a penalty allows them to end."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

# (points, vectors) -> vᵀ G(z) v
SquaredLength = Callable[[Tensor, Tensor], Tensor]
# End points -> how far each is from being allowed, and zero or less if it is.
Shortfall = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Geodesics:
    # (paths, segments + 1, dimension)
    waypoints: Tensor
    energy: Tensor
    shortfall: Tensor
    converged: Tensor

    @property
    def ends(self) -> Tensor:
        return self.waypoints[:, -1]


def solve_geodesics(
    starts: Tensor,
    squared_length: SquaredLength,
    shortfall: Shortfall,
    *,
    segments: int,
    max_steps: int,
    stiffness: float,
    tolerance: float = 1e-2,
    differentiable: bool = False,
) -> Geodesics:
    """Minimise Σᵢ vᵢᵀ G(mᵢ) vᵢ / n + stiffness · max(0, shortfall(end))² over n velocities, with midpoints mᵢ.

    Gradient descent, where every path has its own step size, so that none depends on the others in its batch.
    A path stops once a step gains less than `tolerance` of its objective. `differentiable` unrolls the steps.
    """

    def waypoints(velocities: Tensor) -> Tensor:
        return starts[:, None] + torch.nn.functional.pad(velocities.cumsum(1), (0, 0, 1, 0)) / segments

    @torch.enable_grad()
    def evaluate(velocities: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """(objective, energy, shortfall) side by side, the gradient, and the velocities that it is taken at."""
        if not (differentiable and velocities.requires_grad):
            velocities = velocities.detach().requires_grad_()
        path = waypoints(velocities)
        energy = squared_length((path[:, 1:] + path[:, :-1]) / 2, velocities).mean(1)
        missing = shortfall(path[:, -1])
        objective = energy + stiffness * missing.clamp(min=0).square()
        (gradient,) = torch.autograd.grad(objective.sum(), velocities, create_graph=differentiable)
        values = torch.stack([objective, energy, missing], 1).detach()
        return values, gradient, velocities if differentiable else velocities.detach()

    values, gradient, velocities = evaluate(starts.new_zeros(len(starts), segments, starts.shape[1]))
    # The first step is the one that would remove a linear shortfall.
    size = 2 * values[:, 0] / gradient.detach().square().sum((1, 2)).clamp(min=1e-12)
    converged = values[:, 0] == 0
    for _ in range(max_steps):
        if converged.all():
            break
        new_values, new_gradient, moved = evaluate(velocities - size[:, None, None] * gradient)
        gain = values[:, 0] - new_values[:, 0]
        taken = (gain > 0) & ~converged
        step, change = (moved - velocities).detach(), (new_gradient - gradient).detach()
        # Barzilai and Borwein's step after a success, and a quarter of the last one after a failure.
        curvature = (step * change).sum((1, 2))
        spectral = torch.where(curvature > 0, step.square().sum((1, 2)) / curvature, 2 * size)
        size = torch.where(taken, spectral, size / 4)
        converged = converged | (gain.abs() <= tolerance * values[:, 0])
        values = torch.where(taken[:, None], new_values, values)
        velocities = torch.where(taken[:, None, None], moved, velocities)
        gradient = torch.where(taken[:, None, None], new_gradient, gradient)
    return Geodesics(waypoints(velocities), values[:, 1], values[:, 2], converged)
