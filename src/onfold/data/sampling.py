"""Seeded samples that keep every class."""

import numpy as np


def stratified_order(truth: np.ndarray, seed: int) -> np.ndarray:
    """A shuffle of the rows that starts with one of each class, and whose every prefix keeps their proportions."""
    rng = np.random.default_rng(seed)
    classes = np.unique(truth, axis=0, return_inverse=True)[1].ravel()
    position = np.empty(len(truth))
    for value in range(classes.max() + 1):
        members = rng.permutation(np.flatnonzero(classes == value))
        position[members] = (np.arange(len(members)) + rng.random()) / len(members)
        position[members[0]] -= 1
    return np.argsort(position, kind="stable")


def sample(truth: np.ndarray, size: int, seed: int) -> np.ndarray:
    return np.sort(stratified_order(truth, seed)[:size])


def split(truth: np.ndarray, held_out: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Indices to keep and to hold out. Every class keeps a row."""
    order = stratified_order(truth, seed)
    return np.sort(order[: len(order) - held_out]), np.sort(order[len(order) - held_out :])
