"""What a guard says about texts, and the same in the shapes of the transformers pipeline."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit, softmax

from onfold.core.errors import SettingsError
from onfold.core.task import Task
from onfold.core.texts import Text

REJECTED = "REJECTED"
_FUNCTIONS = {"sigmoid": expit, "softmax": lambda logits: softmax(logits, axis=-1), "none": lambda logits: logits}


@dataclass(frozen=True)
class Assessment:
    """Columns with one entry a text."""

    logits: np.ndarray
    flagged: np.ndarray
    rejected: np.ndarray
    # NaN where no detector looked.
    suspicion: np.ndarray
    reasons: list[list[str]]
    cleaned: list[Text]
    word_logits: np.ndarray | None
    # NaN where the encoder was spared.
    encoder_logits: np.ndarray


@dataclass(frozen=True)
class Prediction:
    label: str
    score: float
    flagged: bool
    suspicion: float | None
    reasons: tuple[str, ...]
    scores: dict[str, float]


@dataclass(frozen=True)
class Inspection(Prediction):
    undefended_label: str
    cleaned_text: Text
    certified: bool


def predictions(assessment: Assessment, task: Task) -> list[Prediction]:
    found = []
    for row, scores in enumerate(task.probabilities(assessment.logits).tolist()):
        best, suspicion = int(assessment.logits[row].argmax()), float(assessment.suspicion[row])
        label, score = (REJECTED, 1.0) if assessment.rejected[row] else (task.labels[best], scores[best])
        found.append(
            Prediction(
                label,
                score,
                bool(assessment.flagged[row]),
                None if np.isnan(suspicion) else suspicion,
                tuple(assessment.reasons[row]),
                dict(zip(task.labels, scores, strict=True)),
            )
        )
    return found


def ranked_labels(
    logits: np.ndarray, rejected: np.ndarray, task: Task, top_k: int | None, function: str | None
) -> list[list[dict[str, Any]]]:
    if function is not None and str(function).lower() not in _FUNCTIONS:
        raise SettingsError(f"Unknown function_to_apply {function!r}. Choose from: {', '.join(_FUNCTIONS)}.")
    if top_k is not None and (not isinstance(top_k, int) or top_k < 1):
        raise SettingsError(f"top_k is {top_k!r}. Give a positive whole number, or None for all labels.")
    scores = _FUNCTIONS[function.lower()](logits) if function else task.probabilities(logits)
    order = np.argsort(-logits, axis=1, kind="stable")[:, :top_k]
    return [
        [{"label": REJECTED, "score": 1.0}] if refused else [{"label": task.labels[i], "score": row[i]} for i in best]
        for row, best, refused in zip(scores.tolist(), order.tolist(), rejected, strict=True)
    ]
