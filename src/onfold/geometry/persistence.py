"""Persistence in dimension 0, differentiable in the points."""

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from scipy.sparse.csgraph import minimum_spanning_tree
from torch import Tensor


def death_times(points: Tensor) -> Tensor:
    """The finite part of the Vietoris-Rips diagram: births are at 0, and deaths are the spanning tree's edges."""
    # scipy reads a zero as "no edge", and adding a constant changes no spanning tree.
    fixed = points.detach().cpu().double()
    distances = torch.cdist(fixed, fixed).numpy() + 1
    starts, ends = minimum_spanning_tree(np.triu(distances, 1)).nonzero()
    return (points[starts] - points[ends]).norm(dim=1)


def diagram_distance(first: Tensor, second: Tensor) -> Tensor:
    """The 1-Wasserstein distance in the maximum norm. A point left unmatched pays half its death time."""
    size = len(first) + len(second)
    cost = first.new_zeros(size, size)
    cost[: len(first), : len(second)] = (first[:, None] - second).abs()
    cost[: len(first), len(second) :] = first[:, None] / 2
    cost[len(first) :, : len(second)] = second / 2
    return cost[linear_sum_assignment(cost.detach().cpu().numpy())].sum()
