"""How much say the word-level model leaves to the encoder."""

from collections.abc import Callable

import numpy as np
from scipy.ndimage import uniform_filter1d
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax

from onfold.defenses.word_model import WordModel

_BOUNDS = np.geomspace(0.05, 50, 160)
_NEARLY = 0.1


def least_bound(
    model: WordModel, words: np.ndarray, encoder: np.ndarray, drop_of: Callable[[np.ndarray], float], allowed: float
) -> float:
    """The least bound at which held-out accuracy drops by at most `allowed` points, or else by nearly the least."""
    drops = np.array([drop_of(model.combine(words, encoder, bound)) for bound in _BOUNDS])
    # Averaged over nearby bounds, since one alone can pass by luck.
    steady = uniform_filter1d(drops, 11, mode="nearest")
    return float(_BOUNDS[np.argmax(steady <= max(allowed, steady.min() + _NEARLY))])


def calibrating_scale(logits: np.ndarray, truth: np.ndarray) -> float:
    """The factor that makes the scores probabilities again. Labels are smoothed, or a perfect fit would have none."""
    targets = (truth * float(len(truth)) + 1) / (len(truth) + truth.shape[1])
    return float(minimize_scalar(lambda x: -(targets * log_softmax(x * logits, -1)).sum(), bounds=(0.05, 20)).x)
