"""A classifier with its defenses."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from onfold.backbones.backbone import Backbone
from onfold.core.errors import SettingsError
from onfold.core.files import PathLike
from onfold.core.texts import Text, as_texts
from onfold.defenses.base import Detector, Purifier
from onfold.guard import storage
from onfold.guard.answers import Assessment, Inspection, Prediction, predictions, ranked_labels
from onfold.guard.stages import Stages

_TEXTS_AT_ONCE = 2048
# The pipeline needs these. A guard batches and fits long texts by itself.
_PIPELINE_OPTIONS = frozenset({"batch_size", "truncation", "padding", "num_workers"})
_UNSET: Any = object()


class Guard:
    """Answers like `transformers.pipeline("text-classification")`. Safe to share between threads."""

    def __init__(self, backbone: Backbone, stages: Stages | None = None) -> None:
        self.backbone = backbone
        self.stages = stages or Stages()
        self.task = backbone.task
        for defense in self.stages.defenses.values():
            defense.to(backbone.device).eval().requires_grad_(False)
        self._policy = self.stages.policy
        self._detector = self.stages.named(self._policy.detector, Detector)
        self._purifier = self.stages.named(self._policy.purifier, Purifier)

    @property
    def labels(self) -> list[str]:
        return list(self.task.labels)

    @property
    def notes(self) -> list[str]:
        """What `fit` chose, and why."""
        return list(self.stages.notes)

    @property
    def is_random(self) -> bool:
        return any(defense.is_random for defense in self.stages.defenses.values())

    def __repr__(self) -> str:
        return f"Guard({self.backbone.source or type(self.backbone.model).__name__!r}, {list(self.stages.defenses)})"

    def __call__(
        self, inputs: Any, top_k: int | None = _UNSET, function_to_apply: str | None = None, **options: Any
    ) -> Any:
        """`{"label", "score"}` for each text, or with `top_k` a list of them, highest first."""
        if unknown := sorted(options.keys() - _PIPELINE_OPTIONS):
            raise SettingsError(f"Unknown option {unknown[0]!r}. A guard takes top_k and function_to_apply.")
        logits, rejected = self._answer(as_texts(inputs))
        ranked = ranked_labels(logits, rejected, self.task, 1 if top_k is _UNSET else top_k, function_to_apply)
        answers = [labels[0] for labels in ranked] if top_k is _UNSET else ranked
        single = isinstance(inputs, Mapping) or (isinstance(inputs, str) and top_k is not _UNSET)
        return answers[0] if single else answers

    def logits(self, texts: Iterable[Any]) -> np.ndarray:
        """(texts, labels): the scores behind the guard's answers."""
        return self._answer(as_texts(texts))[0]

    def predict(self, texts: Iterable[Any]) -> list[Prediction]:
        """Answers with their flags."""
        return [found for part in _parts(as_texts(texts)) for found in predictions(self.assess(part), self.task)]

    def inspect(self, texts: Iterable[Any]) -> list[Inspection]:
        """`predict`, and what the guard changed. It runs the undefended model too."""
        found = []
        for part in _parts(as_texts(texts)):
            twin = self.on(self.backbone.remembering())
            assessment = twin.assess(part)
            undefended = twin.backbone.encode(part).logits.argmax(1).tolist()
            rows = zip(predictions(assessment, self.task), undefended, assessment.cleaned, strict=True)
            found += [
                Inspection(**vars(answer), undefended_label=self.task.labels[plain], cleaned_text=text, certified=False)
                for answer, plain, text in rows
            ]
        return found

    def save(self, folder: PathLike, with_model: bool = False) -> None:
        """Write atomically. `with_model` adds a copy of the model, for use offline."""
        storage.save(self.backbone, self.stages, Path(folder), with_model)

    def on(self, backbone: Backbone) -> "Guard":
        """The same stages on a twin of the backbone."""
        return Guard(backbone, self.stages)

    @torch.no_grad()
    def assess(self, texts: Sequence[Text], with_flags: bool = True) -> Assessment:
        """Without flags, the detector runs only if the answer depends on it."""
        policy = self._policy
        detector = self._detector if with_flags or policy.gated or policy.on_flag == "reject" else None
        encoded = self.backbone.encode(texts, detector.tap if detector else None)
        suspicion = detector.suspicion(encoded).cpu().numpy() if detector and texts else np.full(len(texts), np.nan)
        flagged = suspicion > policy.threshold
        logits = encoded.logits
        rows = np.flatnonzero(flagged).tolist() if policy.gated else range(len(texts))
        if self._purifier and rows:
            purified = self._purifier.purify(encoded.take(rows) if policy.gated else encoded, self.backbone)
            logits[rows] = self.backbone.head(purified)
        reasons = [[detector.reason] if detector and flag else [] for flag in flagged]
        rejected = flagged & (policy.on_flag == "reject")
        return Assessment(logits.cpu().numpy(), flagged, rejected, suspicion, reasons, list(texts))

    def _answer(self, texts: list[Text]) -> tuple[np.ndarray, np.ndarray]:
        parts = (self.assess(part, with_flags=False) for part in _parts(texts))
        logits, rejected = zip(*((part.logits, part.rejected) for part in parts), strict=True)
        return np.concatenate(logits), np.concatenate(rejected)


def _parts(texts: list[Text]) -> list[list[Text]]:
    return [texts[start : start + _TEXTS_AT_ONCE] for start in range(0, len(texts) or 1, _TEXTS_AT_ONCE)]
