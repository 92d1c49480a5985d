"""The public functions. Keyword options are the fields of the classes in `onfold.core.settings`."""

import os
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from onfold.attacks.tools import Tools
from onfold.attacks.victim import Victim
from onfold.auditing import folder as audit_files
from onfold.auditing.chunks import Crew
from onfold.auditing.folder import Audit, AuditFolder
from onfold.auditing.run import run_audit
from onfold.auditing.suites import choose_suite
from onfold.backbones.backbone import HALF_PRECISION_PROBES, Backbone
from onfold.backbones.devices import resolve_device
from onfold.core.errors import DataError, ModelError, import_extra
from onfold.core.files import PathLike, check_folder, write_json, write_text
from onfold.core.settings import (
    AuditSettings,
    ClusterSettings,
    FitSettings,
    ServeSettings,
    StudySettings,
    TableSettings,
    TrainSettings,
    build,
    divide,
)
from onfold.data.labels import attach_any_labels, attach_labels, infer_task
from onfold.data.tables import Row, read_rows
from onfold.fitting.fit import fit_guard, gather
from onfold.fitting.plan import make_plan
from onfold.fitting.training import Trial, train_classifier
from onfold.guard import storage
from onfold.guard.answers import Inspection as Inspection
from onfold.guard.answers import Prediction as Prediction
from onfold.guard.guard import Guard
from onfold.report import card
from onfold.report.audit_page import render_audit
from onfold.report.study_page import render_study
from onfold.study.measures import STUDY_PAGE, STUDY_SUMMARY, Study
from onfold.study.run import run_study
from onfold.victims.functions import FunctionVictim
from onfold.victims.guards import GuardVictim


def load(target: Any, *, model: Any = None, tokenizer: Any = None, device: str | None = None) -> Guard:
    """A saved guard, or a plain model as an undefended guard. `model` replaces a guard's model that has moved."""
    if isinstance(target, Guard):
        return target
    if folder := storage.find(target):
        return Guard(*storage.load(folder, model, tokenizer, device))
    if model is not None:
        raise ModelError(f"{target} is not a saved guard, so --model has nothing to replace. Leave it out.")
    return Guard(Backbone.load(target, tokenizer, device))


def fit(
    model: Any,
    data: Any,
    labels: Sequence[Any] | None = None,
    *,
    validation: Any = None,
    settings: Mapping[str, Any] | None = None,
    tokenizer: Any = None,
    device: str | None = None,
    **options: Any,
) -> Guard:
    """Fit a guard on natural text. Labels are optional. `settings` go to the defense, as in `{"k": 30}`."""
    started = time.monotonic()
    chosen, table = divide(options, FitSettings, TableSettings)
    plan = make_plan(chosen, settings or {})
    rows = _read(data, labels, table, "train")
    validation_rows = None if validation is None else read_rows(validation, table, "validation")
    backbone = load(model, tokenizer=tokenizer, device=device).backbone
    held_out = attach_any_labels(validation_rows, backbone.task, table) if validation_rows else None
    material = gather(backbone, attach_any_labels(rows, backbone.task, table), held_out, chosen)
    return fit_guard(material, plan, chosen, started)


def audit(
    target: Any,
    data: Any,
    labels: Sequence[Any] | None = None,
    *,
    out: PathLike | None = None,
    undefended: Any = None,
    label_names: Sequence[str] | None = None,
    multi_label: bool = False,
    device: str | None = None,
    **options: Any,
) -> Audit:
    """Attack a guard, a model, or any function from a list of texts to scores.

    For a function, `label_names` names its columns, and `undefended` is the model behind it, which makes
    transfer and guided search possible.
    """
    chosen, table, cluster = divide(options, AuditSettings, TableSettings, ClusterSettings)
    choose_suite(chosen)
    if out is not None:
        check_folder(Path(out), audit_files.RUN)
    rows = _read(data, labels, table, "test")

    def as_victim(model: Any, behind: Victim | None = None) -> Victim:
        if callable(model) and not isinstance(model, Guard) and not hasattr(getattr(model, "model", model), "config"):
            return FunctionVictim(model, [row.text for row in rows[:8]], label_names, multi_label, behind)
        probes = [] if chosen.full_precision else [row.text for row in rows[:HALF_PRECISION_PROBES]]
        return GuardVictim(load(model, device=device), probes, behind)

    victim = as_victim(target, None if undefended is None else as_victim(undefended))
    tools = Tools(chosen.lexicon, chosen.masked_lm, chosen.similarity_model, str(resolve_device(device or "auto")))
    folder, crew = None if out is None else Path(out), Crew(cluster, device or "auto")
    result = run_audit(victim, attach_labels(rows, victim.task, table), chosen, tools, folder, crew)
    if out is not None:
        write_text(Path(out) / audit_files.REPORT, render_audit(result))
    return result


def study_geometry(
    target: Any, data: Any, *, out: PathLike | None = None, device: str | None = None, **options: Any
) -> Study:
    """Test whether attacked texts leave the manifold of natural ones. Labels are optional."""
    chosen, table = divide(options, StudySettings, TableSettings)
    if out is not None:
        check_folder(Path(out), STUDY_SUMMARY)
    rows, guard = read_rows(data, table), load(target, device=device)
    study = run_study(guard, attach_any_labels(rows, guard.task, table), chosen)
    if out is not None:
        html = render_study(study)
        write_json(Path(out) / STUDY_SUMMARY, study.summary)
        write_text(Path(out) / STUDY_PAGE, html)
    return study


def load_audit(folder: PathLike) -> Audit:
    return AuditFolder(Path(folder)).load()


def write_card(guard_folder: PathLike, audit: Audit | PathLike) -> Path:
    """Write a saved guard's model card, with an audit of it."""
    if not Path(guard_folder, storage.MANIFEST).is_file():
        raise ModelError(f"{guard_folder} is not a saved guard. Give the folder that `onfold fit` wrote.")
    return card.write_card(
        Path(guard_folder), load(guard_folder), audit if isinstance(audit, Audit) else load_audit(audit)
    )


def create_app(target: Any, **options: Any) -> Any:
    """The ASGI app that `onfold serve` runs."""
    return import_extra("onfold.serving.app", "serve").create_app(load(target), _serve_settings(options))


def serve(target: Any, *, model: Any = None, device: str | None = None, **options: Any) -> None:
    """Answer over HTTP until stopped."""
    server, settings = import_extra("onfold.serving.app", "serve"), _serve_settings(options)
    server.serve(load(target, model=model, device=device), settings)


def train(base: PathLike, data: Any, *, out: PathLike, device: str | None = None, **options: Any) -> Trial:
    """Fine-tune `base` into a classifier in `out`. Returns the learning rate and epoch that were kept."""
    chosen, table = divide(options, TrainSettings, TableSettings)
    place = resolve_device(device or "auto")
    check_folder(Path(out))
    rows = read_rows(data, table, "train")
    task = infer_task(rows, table, chosen.labels)
    return train_classifier(os.fspath(base), attach_labels(rows, task, table), task, Path(out), chosen, place)


def _serve_settings(options: dict[str, Any]) -> ServeSettings:
    # An empty key is refused rather than taken as none: it is usually a secret that failed to load.
    key = os.environ.get("ONFOLD_API_KEY") if options.get("api_key") is None else options["api_key"]
    return build(ServeSettings, options | {"api_key": key})


def _read(data: Any, labels: Sequence[Any] | None, table: TableSettings, split: str) -> list[Row]:
    if labels is None:
        return read_rows(data, table, split)
    if isinstance(data, str | os.PathLike) or hasattr(data, "columns"):
        raise DataError("`labels` goes with a list of texts. For a table, name its column with label_column=.")
    values = labels.tolist() if hasattr(labels, "tolist") else list(labels)
    return read_rows({"text": list(data), "label": values}, table, split)
