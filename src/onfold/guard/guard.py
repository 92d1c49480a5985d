"""A classifier with its defenses."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from onfold.backbones.backbone import Backbone, Memory
from onfold.core.errors import DataError, SettingsError
from onfold.core.files import PathLike
from onfold.core.texts import Text, as_texts, fields
from onfold.defenses.base import Adapter, Detector, Purifier, Rewriter, Voter
from onfold.defenses.windows import Windows
from onfold.defenses.word_model import WordModel
from onfold.guard import storage
from onfold.guard.answers import Assessment, Inspection, Prediction, predictions, ranked_labels
from onfold.guard.certificate import Certifier
from onfold.guard.rewriting import rewrite_text
from onfold.guard.stages import Stages

_TEXTS_AT_ONCE = 2048
_CHARACTERS_AT_ONCE = 1_000_000
# The pipeline needs these. A guard batches and fits long texts by itself.
_PIPELINE_OPTIONS = frozenset({"batch_size", "truncation", "padding", "num_workers"})
_UNSET: Any = object()


class Guard:
    """Answers like `transformers.pipeline("text-classification")`. Safe to share between threads.

    `backbone` is the user's model, and `encoder` is the same or its adapted copy.
    """

    def __init__(self, backbone: Backbone, stages: Stages | None = None, encoder: Backbone | None = None) -> None:
        self.backbone = backbone
        self.stages = stages = stages or Stages()
        self.task = backbone.task
        for defense in stages.defenses.values():
            defense.to(backbone.device).eval().requires_grad_(False)
        self.encoder = encoder or next((adapter.adapt(backbone) for adapter in stages.playing(Adapter)), backbone)
        self.rewriters = stages.playing(Rewriter)
        self.windows = next(iter(stages.playing(Windows)), None)
        self.word_model = next(iter(stages.playing(WordModel)), None)
        self.voter = next(iter(stages.playing(Voter)), None)
        self._detector = stages.named(stages.policy.detector, Detector)
        self._purifier = stages.named(stages.policy.purifier, Purifier)
        self.certifier = Certifier(self.word_model, self.rewriters) if self.word_model else None

    @property
    def labels(self) -> list[str]:
        return list(self.task.labels)

    @property
    def notes(self) -> list[str]:
        """What `fit` chose, and why."""
        return list(self.stages.notes)

    @property
    def certificate(self) -> str | None:
        """What cannot change a certified answer."""
        return self.word_model.scope if self.word_model else None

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
            twin = self.remembering(Memory())
            assessment = twin.assess(part)
            undefended = [self.task.labels[best] for best in twin.backbone.encode(part).logits.argmax(1).tolist()]
            rows = zip(part, predictions(assessment, self.task), undefended, assessment.cleaned, strict=True)
            found += [
                Inspection(**vars(answer), undefended_label=plain, cleaned_text=cleaned, certified=self.certifies(text))
                for text, answer, plain, cleaned in rows
            ]
        return found

    def certifies(self, text: Text) -> bool:
        return bool(self.certifier and isinstance(text, str) and self.certifier.certifies(text))

    def save(self, folder: PathLike, with_model: bool = False) -> None:
        """Write atomically. `with_model` adds a copy of the model, for use offline."""
        storage.save(self.backbone, self.stages, Path(folder), with_model)

    def remembering(self, memory: Memory | None = None) -> "Guard":
        """A twin, for one thread, that caches embeddings. `memory` holds those of the user's model."""
        return self._twin(self.backbone.remembering(memory), self.encoder.remembering())

    def forgetting(self) -> "Guard":
        return self._twin(self.backbone.forgetting(), self.encoder.forgetting())

    def in_half_precision(self, probes: Sequence[Text]) -> "Guard":
        return self._twin(self.backbone.in_half_precision(probes), self.encoder.in_half_precision(probes))

    def assess(self, texts: Sequence[Text], with_flags: bool = True, ask_always: bool = False) -> Assessment:
        """Without flags, the detector runs only if the answer depends on it. `ask_always` never spares the encoder."""
        policy, size = self.stages.policy, (len(texts), len(self.task.labels))
        rewrites = [rewrite_text(self.rewriters, text) for text in texts]
        cleaned, reasons = [text for text, _, _ in rewrites], [why for _, why, _ in rewrites]
        word_logits = self.word_model.logits(_single_texts(cleaned)) if self.word_model else None
        unsure = np.ones(len(texts), bool)
        if self.word_model and word_logits is not None:
            unsure = ~self.word_model.is_sure(word_logits)
        encoder_logits, suspicion = np.full(size, np.nan, np.float32), np.full(len(texts), np.nan)
        detector = self._detector if with_flags or policy.gated or policy.on_flag == "reject" else None
        if asked := np.flatnonzero(unsure | ask_always).tolist():
            encoder_logits[asked], suspicion[asked] = self._read_windows([cleaned[row] for row in asked], detector)
        suspicion[~unsure] = np.nan
        logits = encoder_logits
        if self.word_model and word_logits is not None:
            logits = self.word_model.combine(word_logits, encoder_logits)
        flagged = suspicion > policy.threshold
        for row in np.flatnonzero(flagged):
            reasons[row].append(detector.reason if detector else "")
        flagged |= np.array([flag for _, _, flag in rewrites], bool)
        rejected = flagged & (policy.on_flag == "reject")
        return Assessment(logits, flagged, rejected, suspicion, reasons, cleaned, word_logits, encoder_logits)

    def _read_windows(self, texts: list[Text], detector: Detector | None) -> tuple[np.ndarray, np.ndarray]:
        if self.windows is None:
            return self._read(texts, detector)
        windows = [self.windows.split(text, self.encoder.tokenize) for text in texts]
        logits, suspicion = self._read([window for of_text in windows for window in of_text], detector)
        if len(logits) == len(texts):
            return logits, suspicion
        starts = np.cumsum([0, *map(len, windows[:-1])])
        merged = [self.windows.merge(part, self.task) for part in np.split(logits, starts[1:])]
        return np.array(merged), np.maximum.reduceat(suspicion, starts)

    # Some purifiers descend a gradient, which a caller's inference mode would forbid.
    @torch.inference_mode(False)
    @torch.no_grad()
    def _read(self, texts: list[Text], detector: Detector | None) -> tuple[np.ndarray, np.ndarray]:
        """The encoder's logits, after purifying, and the suspicion."""
        policy = self.stages.policy
        if self.voter and not detector:
            return self.voter.vote(texts, self.encoder).cpu().numpy(), np.full(len(texts), np.nan)
        encoded = self.encoder.encode(texts, detector.tap if detector else None)
        suspicion = detector.suspicion(encoded).cpu().numpy() if detector else np.full(len(texts), np.nan)
        logits = self.voter.vote(texts, self.encoder) if self.voter else encoded.logits
        if self._purifier and not policy.gated:
            logits = self.encoder.head(self._purifier.purify(encoded, self.encoder))
        elif self._purifier and (rows := np.flatnonzero(suspicion > policy.threshold).tolist()):
            logits[rows] = self.encoder.head(self._purifier.purify(encoded.take(rows), self.encoder))
        return logits.cpu().numpy(), suspicion

    def _answer(self, texts: list[Text]) -> tuple[np.ndarray, np.ndarray]:
        parts = (self.assess(part, with_flags=False) for part in _parts(texts))
        logits, rejected = zip(*((part.logits, part.rejected) for part in parts), strict=True)
        return np.concatenate(logits), np.concatenate(rejected)

    def _twin(self, backbone: Backbone, encoder: Backbone) -> "Guard":
        twin = copy.copy(self)
        twin.backbone, twin.encoder = backbone, backbone if self.encoder is self.backbone else encoder
        return twin


def _single_texts(texts: list[Text]) -> list[str]:
    singles = [text for text in texts if isinstance(text, str)]
    if len(singles) < len(texts):
        raise DataError("This guard was fitted on single texts and got a pair. Fit one on pairs.")
    return singles


def _parts(texts: list[Text]) -> list[list[Text]]:
    """Blocks that are bounded in memory."""
    parts: list[list[Text]] = [[]]
    characters = 0
    for text in texts:
        if len(parts[-1]) == _TEXTS_AT_ONCE or characters > _CHARACTERS_AT_ONCE:
            parts.append([])
            characters = 0
        parts[-1].append(text)
        characters += sum(map(len, fields(text)))
    return parts
