"""A whole audit: choose the rows, attack them a chunk at a time, and sum up."""

from collections import Counter
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from onfold.attacks.goals import AnyWrongLabel, EvadeLabel, Goal, TargetLabel
from onfold.attacks.scheduler import CONFIRMING_DRAWS, SEARCH_DRAWS
from onfold.attacks.tools import Tools
from onfold.attacks.victim import Victim
from onfold.auditing.cascade import Case, Plan
from onfold.auditing.chunks import Crew, attack_in_chunks
from onfold.auditing.folder import FORMAT_VERSION, Audit, AuditFolder
from onfold.auditing.suites import choose_suite, departures
from onfold.auditing.summary import summarise
from onfold.core.errors import DataError, SettingsError
from onfold.core.seeds import derive_seed, digest, file_digest
from onfold.core.settings import AuditSettings
from onfold.core.task import YES, Task
from onfold.data.labels import Labelled, check_label_order
from onfold.lexicon.words import LONG_TEXT_WORDS

_ORDER_CHECK_ROWS = 100


def run_audit(
    victim: Victim, data: Labelled, settings: AuditSettings, tools: Tools, out: Path | None, crew: Crew | None = None
) -> Audit:
    plan = Plan(choose_suite(settings), tools, settings.field - 1)
    description, make_goal, eligible = _choose_goal(settings, victim.task, data)
    _check_labels(victim.undefended or victim, data)
    cases = _cases(data.take(eligible).sample(settings.rows, settings.seed), make_goal, settings.seed)
    run = _describe_run(victim, cases, plan, settings) | {"goal": description}
    folder = AuditFolder(out) if out else None
    if folder:
        folder.begin(run)
    records = (folder and folder.finished()) or attack_in_chunks(victim, cases, plan, folder, crew or Crew())
    audit = Audit(summarise(records, run), records)
    if folder:
        folder.finish(audit)
    return audit


def _choose_goal(settings: AuditSettings, task: Task, data: Labelled) -> tuple[str, Callable[..., Goal], np.ndarray]:
    """The goal in words, how to make it from a row's truth, and the rows that it applies to."""
    if sum(choice is not None for choice in (settings.protect, settings.target_label, settings.confidence)) > 1:
        raise SettingsError("--protect, --target-label and --confidence are different goals. Give one of them.")
    goal: Callable[..., Goal] = partial(AnyWrongLabel, task, confidence=settings.confidence)
    text, applies = "any wrong label", np.ones(len(data.texts), bool)
    if settings.protect is not None:
        label = task.index(settings.protect)
        goal, applies = (
            partial(EvadeLabel, task, label=label, threshold=settings.threshold),
            data.truth[:, label] == YES,
        )
        text = f"{task.labels[label]} scored under {settings.threshold:g}"
    elif settings.target_label is not None:
        label = task.index(settings.target_label)
        goal, applies = partial(TargetLabel, task, label=label), data.truth[:, label] == 0
        text = f"the label {task.labels[label]}"
    elif settings.confidence:
        text += f" at a probability of {settings.confidence:g}"
    if not applies.any():
        raise DataError(f"No row can be attacked towards the goal '{text}'. Check the label and the data.")
    return text, goal, np.flatnonzero(applies)


def _check_labels(victim: Victim, data: Labelled) -> None:
    sample = data.sample(_ORDER_CHECK_ROWS, 0)
    try:
        logits = victim.observe(sample.texts).logits if sample.spellings else None
    # A function that fails on some texts is still audited, and those texts are recorded as errors.
    except Exception:
        return
    if logits is not None:
        check_label_order(sample, logits, victim.task)


def _cases(data: Labelled, make_goal: Callable[..., Goal], seed: int) -> list[Case]:
    """Seeded by the text, so that a title row or an empty row in the file changes nothing."""
    repeats: Counter[Any] = Counter()
    cases = []
    for line, text, truth in zip(data.lines, data.texts, data.truth, strict=True):
        repeats[text] += 1
        cases.append(Case(line, text, make_goal(truth), derive_seed(seed, digest(text), repeats[text])))
    return cases


def _describe_run(victim: Victim, cases: list[Case], plan: Plan, settings: AuditSettings) -> dict[str, Any]:
    lexicon = settings.lexicon if plan.tools.neighbours else None
    draws = {"search_draws": SEARCH_DRAWS, "confirming_draws": CONFIRMING_DRAWS} if plan.suite.adaptive else {}
    return {
        "format": "onfold-audit",
        "format_version": FORMAT_VERSION,
        "settings": asdict(settings) | {"lexicon": lexicon and Path(lexicon).name},
        "identity": {
            "model": [victim.identity(), victim.undefended and victim.undefended.identity()],
            "data": digest([[case.row, case.text, case.goal.truth.tolist()] for case in cases]),
            "attacks": plan.suite.attacks,
            "lexicon content": lexicon and file_digest(lexicon),
        },
        "adaptive": plan.suite.adaptive,
        "is_random": victim.is_random,
        "has_detector": victim.has_detector,
        "certificate": victim.certificate,
        "has_undefended": victim.undefended is not None,
        "limits": asdict(plan.suite.limits) | {"long_text_words": LONG_TEXT_WORDS} | draws,
        "departures": [*victim.departures, *departures(plan.suite, settings)],
    }
