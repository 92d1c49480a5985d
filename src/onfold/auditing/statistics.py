"""Intervals and tests for rates."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.stats import binomtest
from sklearn.metrics import roc_auc_score

FALSE_FLAG_RATE = 0.05


def interval(count: int, total: int) -> list[float]:
    """Wilson's 95% interval."""
    return list(map(float, binomtest(count, total).proportion_ci(method="wilson"))) if total else [0.0, 1.0]


def paired_gain(first: set[int], second: set[int], total: int) -> dict[str, Any]:
    """How much more often the first holds: McNemar's exact test, and Agresti and Min's 95% interval."""
    gained, lost = len(first - second), len(second - first)
    size, difference = total + 2, gained - lost
    error = 1.96 * np.sqrt(gained + lost + 1 - difference**2 / size) / size
    return {
        "gain": difference / total,
        "interval": [float(max(-1, difference / size - error)), float(min(1, difference / size + error))],
        "p_value": float(binomtest(gained, gained + lost).pvalue) if gained + lost else 1.0,
    }


def separation(clean: Sequence[float], attacked: Sequence[float]) -> dict[str, float]:
    """AUROC, and the share of attacks that score above all but 5% of the clean texts."""
    threshold = np.quantile(clean, 1 - FALSE_FLAG_RATE, method="higher")
    return {
        "auroc": float(roc_auc_score([0] * len(clean) + [1] * len(attacked), [*clean, *attacked])),
        "detected": float(np.mean(np.array(attacked) > threshold)),
    }
