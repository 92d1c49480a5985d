"""Fitting a guard: hold rows out, fit each stage, and calibrate the flag."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from onfold.backbones.backbone import Backbone
from onfold.core.errors import DataError
from onfold.core.settings import FitSettings
from onfold.data.labels import Labelled, check_label_order
from onfold.defenses.base import Adapter, Detector, Material
from onfold.defenses.in_context import SwapsInContext
from onfold.defenses.word_model import WordModel
from onfold.fitting.auto import Chooser
from onfold.fitting.pairs import make_pairs
from onfold.fitting.plan import Plan
from onfold.fitting.workbench import Workbench
from onfold.guard.guard import Guard
from onfold.lexicon.neighbours import read_neighbours

_MIN_TEXTS = 16
_MAX_HELD_OUT = 3000
_ORDER_CHECK_ROWS = 300


def gather(backbone: Backbone, data: Labelled, validation: Labelled | None, settings: FitSettings) -> Material:
    """Without validation rows, a fifth of the data is held out, up to 3,000 rows."""
    distinct = np.array(list({text: row for row, text in enumerate(data.texts)}.values()))
    if len(distinct) < _MIN_TEXTS:
        raise DataError(f"Fitting needs at least {_MIN_TEXTS} different texts and the data has {len(distinct)}.")
    neighbours = read_neighbours(settings.lexicon) if settings.lexicon else None
    order = np.random.default_rng(settings.seed).permutation(distinct)
    count = 0 if validation else min(_MAX_HELD_OUT, math.ceil(len(order) / 5))
    train = data.take(order[count:])
    held_out = validation.sample(_MAX_HELD_OUT, settings.seed) if validation else data.take(order[:count])
    backbone = backbone.remembering()
    for labelled in (train, held_out):
        if labelled.is_known:
            sample = labelled.sample(_ORDER_CHECK_ROWS, settings.seed)
            check_label_order(sample, backbone.encode(sample.texts).logits.cpu().numpy(), backbone.task)
    attack = partial(make_pairs, seed=settings.seed)
    return Material(backbone, train, held_out, neighbours, attack, in_context=SwapsInContext(settings.masked_lm))


def fit_guard(material: Material, plan: Plan, settings: FitSettings, started: float) -> Guard:
    """`started` is when the time budget began, by `time.monotonic`."""
    bench = Workbench.start(material, settings)
    chooser = Chooser(bench, started)
    for name, stage_settings in plan.stages.items():
        if name in plan.optional:
            bench = chooser.consider(bench, name, stage_settings)
            continue
        stage = bench.fitted(name, stage_settings)
        bench = bench.with_stage(name, stage)
        bench = bench.with_bound() if isinstance(stage, WordModel | Adapter) else bench
        bench = bench.noting(f"Fitted {name} on {len(material.texts):,} texts.")
    fitted = [name for name in plan.optional if bench.guard.stages.named(name, Detector)]
    return bench.with_policy(replace(plan.policy, detector=fitted[0]) if fitted else plan.policy).finish()
