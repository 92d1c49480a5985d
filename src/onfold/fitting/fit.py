"""Fitting a guard: hold rows out, fit each stage, and calibrate the flag."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from onfold.backbones.backbone import Backbone
from onfold.backbones.devices import seeded
from onfold.core.errors import DataError, SettingsError
from onfold.core.progress import log
from onfold.core.seeds import derive_seed
from onfold.core.settings import FitSettings, divide
from onfold.data.labels import Labelled, check_label_order
from onfold.defenses.base import DEFENSES, Defense, Detector, Material, Purifier
from onfold.fitting.pairs import make_pairs
from onfold.guard.guard import Guard
from onfold.guard.stages import Policy, Stages
from onfold.lexicon.neighbours import read_neighbours

_MIN_TEXTS = 16
_ORDER_CHECK_ROWS = 500
_SEEN_ACCURACY = 0.985


def plan_stages(settings: FitSettings, values: Mapping[str, Any]) -> tuple[dict[str, Any], Policy]:
    """Each stage's settings, and its role. Mistakes surface here, before any model is loaded."""
    names = [name.strip().lower() for name in settings.defense.split("+")]
    purifiers = [name for name in names if issubclass(DEFENSES[name], Purifier)]
    detectors = [name for name in names if issubclass(DEFENSES[name], Detector)]
    if len(purifiers) > 1:
        raise SettingsError(f"Both {' and '.join(purifiers)} purify. Keep one, or make the other the --detector.")
    pure_detectors = [name for name in detectors if name not in purifiers]
    chosen = settings.detector.lower() if settings.detector else next(iter(pure_detectors), None)
    if set(pure_detectors) - {chosen}:
        raise SettingsError(
            f"Only one defense can flag texts. Keep one of {', '.join({*pure_detectors, chosen or ''})}."
        )
    if chosen and not issubclass(DEFENSES[chosen], Detector):
        known = [name for name in DEFENSES.names() if issubclass(DEFENSES[name], Detector)]
        raise SettingsError(f"{chosen} cannot flag texts. Set --detector to one of: {', '.join(known)}.")
    detector, purifier = chosen or next(iter(detectors), None), next(iter(purifiers), None)
    on_flag = settings.on_flag or ("purify" if purifier else "mark")
    if on_flag == "purify" and not purifier:
        raise SettingsError(
            f"{settings.defense} cannot purify. Add a purifier, as in --defense {settings.defense}+tmd."
        )
    purifier = purifier if on_flag == "purify" else None
    gated = bool(purifier and detector and (chosen or settings.on_flag or getattr(DEFENSES[purifier], "gated", False)))
    policy = Policy(detector=detector, purifier=purifier, gated=gated, on_flag=on_flag)
    names = list(dict.fromkeys(filter(None, [*names, detector])))
    return dict(zip(names, divide(values, *(DEFENSES[name].Settings for name in names)), strict=True)), policy


def gather(backbone: Backbone, data: Labelled, validation: Labelled | None, settings: FitSettings) -> Material:
    """Without validation rows, a fifth of the data is held out, up to 1,000 rows."""
    distinct = np.array(list({text: row for row, text in enumerate(data.texts)}.values()))
    if len(distinct) < _MIN_TEXTS:
        raise DataError(f"Fitting needs at least {_MIN_TEXTS} different texts and the data has {len(distinct)}.")
    order = np.random.default_rng(settings.seed).permutation(distinct)
    if data.is_known:
        sample = data.take(order[:_ORDER_CHECK_ROWS])
        check_label_order(sample, backbone.encode(sample.texts).logits.cpu().numpy(), backbone.task)
    neighbours = read_neighbours(settings.lexicon) if settings.lexicon else None
    held_out = 0 if validation else min(1000, math.ceil(len(order) / 5))
    train, validation = data.take(order[held_out:]), validation or data.take(order[:held_out])
    return Material(backbone, train, validation, neighbours, partial(make_pairs, seed=settings.seed))


def fit_guard(material: Material, plan: Mapping[str, Any], policy: Policy, settings: FitSettings) -> Guard:
    defenses = {name: fit_stage(name, material, stage_settings, settings.seed) for name, stage_settings in plan.items()}
    notes = [
        f"Fitted {' + '.join(plan)} on {len(material.texts):,} texts, with {len(material.held_out.texts):,} held out."
    ]
    return calibrate(material, Stages(defenses, policy, tuple(notes)), settings)


def fit_stage(name: str, material: Material, stage_settings: Any, seed: int) -> Defense:
    with seeded(derive_seed(seed, name)), torch.enable_grad():
        return DEFENSES[name].fit(material, stage_settings).to(material.backbone.device).eval()


def calibrate(material: Material, stages: Stages, settings: FitSettings) -> Guard:
    """Set the threshold so that a new clean text is flagged with probability at most `max_flag_rate`."""
    notes = list(stages.notes)
    with seeded(settings.seed), torch.no_grad():
        if detector := stages.named(stages.policy.detector, Detector):
            suspicion = detector.suspicion(material.encoded(detector.tap, held_out=True)).cpu().numpy()
            threshold, spread = flag_threshold(suspicion, settings.max_flag_rate), float(suspicion.std()) or 1.0
            detector.calibrated(threshold)
            stages = replace(stages, policy=replace(stages.policy, threshold=threshold, spread=spread))
            notes.append(f"Flags {(suspicion > threshold).mean():.1%} of the held-out texts.")
            if (len(suspicion) + 1) * settings.max_flag_rate < 1:
                log.warning(
                    "%d held-out texts are too few to set a flag rate of %g. Give at least %d with --validation.",
                    *(len(suspicion), settings.max_flag_rate, math.ceil(1 / settings.max_flag_rate)),
                )
        notes += [note for defense in stages.defenses.values() for note in defense.report(material)]
        guarded = Guard(material.backbone, stages).logits(material.held_out.texts)
    return Guard(material.backbone, replace(stages, notes=(*notes, *_held_out_notes(material, guarded))))


def flag_threshold(suspicion: np.ndarray, rate: float) -> float:
    """The conformal quantile: the ⌈(n + 1)(1 - rate)⌉-th smallest of n."""
    rank = min(len(suspicion), math.ceil((len(suspicion) + 1) * (1 - rate)))
    return float(np.sort(suspicion)[rank - 1])


def _held_out_notes(material: Material, guarded: np.ndarray) -> list[str]:
    task, held_out = material.backbone.task, material.held_out
    plain = material.encoded(held_out=True).logits.cpu().numpy()
    if held_out.is_known:
        before, after = (task.correct(logits, held_out.truth).mean() for logits in (plain, guarded))
        notes, sureness = [f"Held-out accuracy: {after:.1%}, undefended {before:.1%}."], before
    else:
        agreement = task.correct(guarded, task.decide(plain)).mean()
        notes = [f"Agrees with the undefended model on {agreement:.1%} of the held-out texts."]
        sureness = (task.confidence(plain) > 2).mean() + 0.02
    if sureness >= _SEEN_ACCURACY and len(plain) >= 100:
        notes.append(
            "The model is almost never wrong or unsure on the held-out texts, so it was probably trained on them, "
            "and thresholds set on them will be off on new text. Pass --validation with rows that it has not seen."
        )
    return notes
