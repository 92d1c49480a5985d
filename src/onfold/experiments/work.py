"""What one worker does for a grid. Everything that it finishes is on disk, and is never done again."""

import time
from pathlib import Path
from typing import Any

import numpy as np

from onfold import api
from onfold.auditing.folder import REPORT
from onfold.backbones.devices import seeded
from onfold.core.errors import OutputError
from onfold.core.files import write_json
from onfold.core.progress import log
from onfold.core.settings import TableSettings, build
from onfold.data.labels import attach_labels
from onfold.data.tables import Row, read_rows
from onfold.experiments.grid import Cell
from onfold.experiments.inputs import Places, Rows, first_rows
from onfold.guard.guard import Guard
from onfold.guard.storage import load_stages
from onfold.study.measures import STUDY_PAGE

MARKER = "experiment.json"


class Worker:
    """Keeps one model, with the embeddings that it has computed, for as long as cells share it."""

    def __init__(self, out: Path, device: str | None) -> None:
        if not (out / MARKER).exists():
            raise OutputError(f"A worker cannot see {out}. Put --out and the data on storage that all nodes share.")
        self._device = device
        self._loaded: tuple[Path, Rows, Guard] | None = None

    def train(self, job: tuple[Cell, Places]) -> None:
        cell, places = job
        data, base = cell.grid.data[cell.data], cell.grid.models[cell.model].base
        if base and not places.model.exists():
            log.info("Training %s on %s.", cell.model, cell.data)
            options = _table_options(cell) | cell.training
            api.train(base, _cells(Rows(data).train), out=places.model, device=self._device, **options)

    def run(self, job: tuple[Cell, Places]) -> None:
        cell, places = job
        log.info("Running %s on %s with %s, seed %d.", cell.model, cell.data, cell.defense, cell.seed)
        rows, plain = self._load(cell, places)
        guard, table = self._guard(cell, places, rows, plain), _table_options(cell)
        if not places.clean.exists():
            write_json(places.clean, _clean_figures(cell, guard, rows))
        for name, options in cell.audits.items():
            if not (places.audits[name] / REPORT).exists():
                api.audit(guard, _cells(rows.test), out=places.audits[name], device=self._device, **table, **options)
        if places.study and not (places.study / STUDY_PAGE).exists():
            api.study_geometry(guard, _cells(rows.test), out=places.study, **table, **cell.study or {})

    def _load(self, cell: Cell, places: Places) -> tuple[Rows, Guard]:
        if self._loaded is None or self._loaded[0] != places.model:
            self._loaded = None
            plain = api.load(cell.grid.models[cell.model].classifier or places.model, device=self._device)
            self._loaded = places.model, Rows(cell.grid.data[cell.data]), plain.remembering()
        return self._loaded[1:]

    def _guard(self, cell: Cell, places: Places, rows: Rows, plain: Guard) -> Guard:
        if cell.fitting is None:
            return plain
        if not places.guard.exists():
            train, validation = rows.train, rows.validation
            if cell.grid.models[cell.model].base:
                unseen = {row.text for row in read_rows(places.model / "validation.jsonl", TableSettings())}
                validation = validation or [row for row in train if row.text in unseen]
                train = [row for row in train if row.text not in unseen]
            train = first_rows(train, cell.grid.defenses[cell.defense].train_rows)
            options: dict[str, Any] = _table_options(cell) | cell.fitting | {"settings": cell.settings}
            api.fit(plain, _cells(train), validation=_cells(validation) or None, **options).save(places.guard)
        return Guard(plain.backbone, load_stages(places.guard))


def _clean_figures(cell: Cell, guard: Guard, rows: Rows) -> dict[str, Any]:
    data = attach_labels(rows.test, guard.task, build(TableSettings, _table_options(cell)))
    data = data.sample(cell.grid.clean_rows or len(data.texts), cell.seed)
    timed = "seconds" in cell.grid.measures
    with seeded(cell.seed):
        start = time.perf_counter()
        logits = (guard.forgetting() if timed else guard).logits(data.texts)
        figures = {"seconds": time.perf_counter() - start} if timed else {}
        if "suspicion" in cell.grid.measures and guard.stages.policy.detector:
            figures["suspicion"] = float(np.nanmean(guard.assess(data.texts).suspicion))
    departures = [note for stage in guard.stages.defenses.values() for note in stage.departures]
    right = int(guard.task.correct(logits, data.truth).sum())
    return {"rows": len(data.texts), "right": right, "departures": departures, **figures}


def _table_options(cell: Cell) -> dict[str, Any]:
    return dict(cell.grid.data[cell.data].table)


def _cells(rows: list[Row]) -> list[Any]:
    return [row.cells for row in rows]
