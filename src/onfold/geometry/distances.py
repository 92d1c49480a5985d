"""Distances between distributions, and the local dimension of a sample."""

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist, jensenshannon, pdist
from sklearn.cluster import KMeans
from torch import Tensor


def fisher_rao(first: Tensor, second: Tensor) -> Tensor:
    """2 arccos Σ √(pᵢqᵢ) from log probabilities, in its chord form, whose gradient is finite where p = q."""
    chord = ((first / 2).exp() - (second / 2).exp()).norm(dim=-1)
    return 4 * (chord / 2).asin()


def hsic(first: Tensor, second: Tensor) -> Tensor:
    """The Hilbert-Schmidt independence criterion, with Gaussian kernels of median width."""

    def centered_kernel(points: Tensor) -> Tensor:
        squares = points.square().sum(1)
        distances = (squares[:, None] + squares - 2 * points @ points.T).clamp(min=0)
        kernel = (-distances / distances.detach().median().clamp(min=1e-12)).exp()
        return kernel - kernel.mean(0) - kernel.mean(1, keepdim=True) + kernel.mean()

    return (centered_kernel(first) * centered_kernel(second)).sum() / (len(first) - 1) ** 2


def mmd(first: np.ndarray, second: np.ndarray) -> float:
    """The unbiased squared maximum mean discrepancy, with a Gaussian kernel of median width."""
    width = np.median(pdist(np.vstack([first, second]), "sqeuclidean")) or 1.0
    within = sum(np.exp(-pdist(points, "sqeuclidean") / width).mean() for points in (first, second))
    return float(within - 2 * np.exp(-cdist(first, second, "sqeuclidean") / width).mean())


def jensen_shannon(first: np.ndarray, second: np.ndarray, cells: int = 12) -> float:
    """The divergence in bits between the two samples' shares of the k-means cells of both."""
    points = np.vstack([first, second])
    cell = KMeans(min(cells, len(np.unique(points, axis=0))), n_init=3, random_state=0).fit_predict(points)
    shares = (np.bincount(part, minlength=cells) for part in np.split(cell, [len(first)]))
    return float(jensenshannon(*shares, base=2) ** 2)


def wasserstein(first: np.ndarray, second: np.ndarray) -> float:
    """The exact 1-Wasserstein distance between two samples of one size."""
    cost = cdist(first, second)
    return float(cost[linear_sum_assignment(cost)].mean())


def nearest_distances(points: Tensor, reference: Tensor, k: int) -> Tensor:
    """(points, k), ascending. Recomputed directly, since the fast matrix form loses digits for close points."""
    parts = []
    for part in points.split(512):
        nearest = torch.cdist(part, reference).topk(min(k, len(reference)), largest=False).indices
        parts.append((part[:, None] - reference[nearest]).norm(dim=-1).sort().values)
    return torch.cat(parts)


def local_dimension(points: Tensor, reference: Tensor, k: int = 20) -> Tensor:
    """The maximum-likelihood estimate of local intrinsic dimensionality: −1 / mean log(rᵢ / rₖ)."""
    distances = nearest_distances(points, reference, k).clamp(min=1e-12)
    return -1 / (distances[:, :-1] / distances[:, -1:]).log().mean(1).clamp(max=-1e-6)
