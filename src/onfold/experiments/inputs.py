"""A grid's data, and the names under which finished work is kept."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from random import Random
from typing import Any

from onfold.auditing.folder import REPORT
from onfold.core.seeds import digest, file_digest
from onfold.core.settings import TableSettings, build
from onfold.data.tables import Row, read_rows
from onfold.experiments.grid import Cell, Data, Grid
from onfold.study.measures import STUDY_PAGE


def located(grid: Grid, folder: Path) -> Grid:
    """Paths are relative to `folder`. What is not there is left as it is, since it may be a hub id."""

    def locate(entry: Any, *keys: str) -> Any:
        paths = {key: folder / getattr(entry, key) for key in keys if getattr(entry, key)}
        return entry.model_copy(update={key: str(path.resolve()) for key, path in paths.items() if path.exists()})

    models = {name: locate(model, "base", "classifier") for name, model in grid.models.items()}
    data = {name: locate(entry, "train", "test", "validation") for name, entry in grid.data.items()}
    return locate(grid, "lexicon").model_copy(update={"models": models, "data": data})


class Rows:
    def __init__(self, data: Data) -> None:
        self._data = data
        self._table = build(TableSettings, data.table)

    @cached_property
    def train(self) -> list[Row]:
        return first_rows(read_rows(self._data.train, self._table, "train"), self._data.train_rows)

    @cached_property
    def test(self) -> list[Row]:
        return read_rows(self._data.test, replace(self._table, split=self._data.test_split or self._table.split))

    @cached_property
    def validation(self) -> list[Row]:
        return read_rows(self._data.validation, self._table, "validation") if self._data.validation else []

    @cached_property
    def identity(self) -> str:
        return digest(
            [self._data.table, *(repr([row.cells for row in part]) for part in (self.train, self.validation))]
        )

    @cached_property
    def test_identity(self) -> str:
        return digest(repr([row.cells for row in self.test]))


def first_rows(rows: list[Row], count: int | None) -> list[Row]:
    """A seeded sample, since files are often sorted by label."""
    return rows if count is None or count >= len(rows) else Random(0).sample(rows, count)


@dataclass(frozen=True)
class Places:
    """Each folder's name ends in a digest of all that went into it, so nothing stale is reused and grids can share."""

    model: Path
    guard: Path
    clean: Path
    audits: dict[str, Path]
    study: Path | None

    @classmethod
    def of(cls, cell: Cell, rows: Rows, out: Path) -> "Places":
        grid, model = cell.grid, cell.grid.models[cell.model]
        trained = [model.base or model.classifier, model.base and cell.training, rows.identity]
        fitted = [
            trained,
            cell.fitting and [_by_content(cell.fitting), cell.settings],
            grid.defenses[cell.defense].train_rows,
        ]
        name = f"{cell.model}-{cell.data}-{cell.defense}-{cell.seed}"

        def result(kind: str, title: str, options: Any) -> Path:
            return out / kind / f"{title}-{digest([fitted, rows.test_identity, options])[:10]}"

        return cls(
            out / "models" / f"{cell.model}-{cell.data}-{digest(trained)[:10]}",
            out / "guards" / f"{name}-{digest(fitted)[:10]}",
            result("clean", name, [grid.clean_rows, grid.measures]),
            {key: result("audits", f"{name}-{key}", _by_content(audit)) for key, audit in cell.audits.items()},
            None if cell.study is None else result("geometry", name, _by_content(cell.study)),
        )

    @property
    def is_finished(self) -> bool:
        """Each of these files is written last in its folder."""
        study = [self.study / STUDY_PAGE] if self.study else []
        return all(path.exists() for path in (self.clean, *(audit / REPORT for audit in self.audits.values()), *study))


def _by_content(options: dict[str, Any]) -> dict[str, Any]:
    lexicon = options.get("lexicon")
    return options | {"lexicon": lexicon and file_digest(lexicon)}
