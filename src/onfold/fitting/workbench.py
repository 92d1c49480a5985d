"""A guard under construction: add a stage, see what it does on the held-out rows, and keep it or not."""

import math
import time
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import Any

import numpy as np
import torch

from onfold.backbones.devices import seeded
from onfold.core.progress import log
from onfold.core.seeds import derive_seed
from onfold.core.settings import FitSettings
from onfold.data.labels import Labelled
from onfold.defenses.base import DEFENSES, Adapter, Defense, Detector, Material, Rewriter
from onfold.defenses.word_model import WordModel
from onfold.fitting.bound import calibrating_scale, least_bound
from onfold.guard.guard import Guard
from onfold.guard.rewriting import rewrite_text, rewrite_word
from onfold.guard.stages import Policy, Stages

_SEEN_ACCURACY = 0.985
_CERTIFIED_ROWS = 500


@dataclass(frozen=True)
class Workbench:
    """`original` is the user's model and data. `material` is the same as the stages so far leave them."""

    original: Material
    material: Material
    guard: Guard
    settings: FitSettings

    @classmethod
    def start(cls, material: Material, settings: FitSettings) -> "Workbench":
        return cls(material, material, Guard(material.backbone), settings)

    def fitted(self, name: str, stage_settings: Any, seconds: float = math.inf) -> Defense:
        """A stage that can stop early takes about `seconds` at most."""
        self.material.deadline = time.monotonic() + seconds
        with seeded(derive_seed(self.settings.seed, name)), torch.enable_grad():
            return DEFENSES[name].fit(self.material, stage_settings).to(self.material.backbone.device).eval()

    def with_stage(self, name: str, stage: Defense) -> "Workbench":
        stages = replace(self.guard.stages, defenses=self.guard.stages.defenses | {name: stage})
        guard = Guard(self.guard.backbone, stages, None if isinstance(stage, Adapter) else self.guard.encoder)
        material = self.material
        if isinstance(stage, Rewriter):
            train, held_out = (_rewritten(data, stage) for data in (material.train, material.held_out))
            material = material.changed(
                train=train, held_out=held_out, clean_word=cache(partial(rewrite_word, guard.rewriters))
            )
        elif isinstance(stage, Adapter):
            material = material.changed(backbone=guard.encoder)
            guard = Guard(guard.backbone, stages, material.backbone)
        return replace(self, material=material, guard=guard)

    def with_bound(self, caution: float = 1.0) -> "Workbench":
        """Give the encoder the least say at which the guard stays accurate enough, times `caution`.

        Half the allowed drop is kept in hand, since the bound is chosen on the same rows that measure it.
        """
        model = self.guard.word_model
        if model is None:
            return self
        seen = self.guard.assess(self.original.held_out.texts, with_flags=False, ask_always=True)
        words, encoder = np.asarray(seen.word_logits), seen.encoder_logits
        bound = caution * least_bound(model, words, encoder, self.drop_of, self.settings.max_clean_drop / 2)
        scale = calibrating_scale(model.combine(words, encoder, bound), self.truth)
        return self.with_stage(DEFENSES.name_of(WordModel), model.with_bound(bound, scale))

    def with_policy(self, policy: Policy) -> "Workbench":
        """Set the threshold so that a new clean text is flagged with probability at most `max_flag_rate`."""
        detector = self.guard.stages.named(policy.detector, Detector)
        if detector:
            watching = self._with(policy=Policy(detector=policy.detector, threshold=math.inf))
            with seeded(self.settings.seed):
                seen = watching.guard.assess(self.original.held_out.texts)
            looked = seen.suspicion[~np.isnan(seen.suspicion)]
            # Texts that a rewriter flags use up their share of the rate.
            suspicion = np.where(seen.flagged, np.inf, np.nan_to_num(seen.suspicion, nan=-np.inf))
            threshold = conformal_quantile(suspicion, self.settings.max_flag_rate)
            threshold = float(np.clip(threshold, looked.min(), looked.max())) if len(looked) else 0.0
            detector.calibrated(threshold)
            policy = replace(policy, threshold=threshold, spread=float(looked.std()) or 1.0 if len(looked) else 1.0)
            if (len(suspicion) + 1) * self.settings.max_flag_rate < 1:
                log.warning(
                    "%d held-out texts are too few to set a flag rate of %g. Give at least %d with --validation.",
                    *(len(suspicion), self.settings.max_flag_rate, math.ceil(1 / self.settings.max_flag_rate)),
                )
        return self._with(policy=policy)

    def noting(self, *notes: str) -> "Workbench":
        return self._with(notes=(*self.guard.stages.notes, *notes))

    def finish(self) -> Guard:
        held_out, task = self.original.held_out, self.guard.task
        with seeded(self.settings.seed), torch.no_grad():
            seen = self.guard.assess(held_out.texts)
            notes = [note for stage in self.guard.stages.defenses.values() for note in stage.report(self.material)]
        before, after = (task.correct(logits, self.truth).mean() for logits in (self._plain_logits, seen.logits))
        figure = f"accuracy {after:.1%} (undefended {before:.1%})"
        figure = figure if held_out.is_known else f"{after:.1%} agree with the undefended model"
        notes.append(f"On {len(held_out.texts):,} held-out texts: {figure}, {seen.flagged.mean():.1%} flagged.")
        if self.guard.word_model:
            spared = np.isnan(seen.encoder_logits[:, 0]).mean()
            notes.append(
                f"The encoder is spared on {spared:.0%}, and {self.certified_share:.0%} are certified against "
                f"{self.guard.certificate}."
            )
        sureness = before if held_out.is_known else (task.confidence(self._plain_logits) > 2).mean() + 0.02
        if sureness >= _SEEN_ACCURACY and len(held_out.texts) >= 100:
            notes.append(
                "The model is almost never wrong or unsure on the held-out texts. If it was trained on them, "
                "thresholds will be off on new text: pass --validation with rows that it has not seen."
            )
        return self.noting(*notes).guard.forgetting()

    @cached_property
    def truth(self) -> np.ndarray:
        """The held-out rows' labels, or else the undefended model's answers."""
        held_out = self.original.held_out
        return held_out.truth if held_out.is_known else self.guard.task.decide(self._plain_logits)

    @cached_property
    def certified_share(self) -> float:
        return float(np.mean([self.guard.certifies(text) for text in self.original.held_out.texts[:_CERTIFIED_ROWS]]))

    @property
    def clean_drop(self) -> float:
        return self.drop_of(self._logits)

    def drop_of(self, logits: np.ndarray) -> float:
        """Points of held-out accuracy lost against the undefended model."""
        before, after = (self.guard.task.correct(scores, self.truth).mean() for scores in (self._plain_logits, logits))
        return 100 * float(before - after)

    @cached_property
    def _logits(self) -> np.ndarray:
        return self.guard.logits(self.original.held_out.texts)

    @property
    def _plain_logits(self) -> np.ndarray:
        return self.original.encoded(held_out=True).logits.cpu().numpy()

    def _with(self, **changes: Any) -> "Workbench":
        stages: Stages = replace(self.guard.stages, **changes)
        return replace(self, guard=Guard(self.guard.backbone, stages, self.guard.encoder))


def conformal_quantile(values: np.ndarray, rate: float) -> float:
    """The ⌈(n + 1)(1 - rate)⌉-th smallest of n."""
    return float(np.sort(values)[min(len(values), math.ceil((len(values) + 1) * (1 - rate))) - 1])


def _rewritten(data: Labelled, rewriter: Rewriter) -> Labelled:
    return replace(data, texts=[rewrite_text([rewriter], text)[0] for text in data.texts])
