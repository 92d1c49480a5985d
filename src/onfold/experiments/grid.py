"""A grid file, checked before anything runs."""

import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from onfold.auditing.suites import choose_suite
from onfold.core.errors import SettingsError
from onfold.core.files import open_text
from onfold.core.settings import AuditSettings, Count, FitSettings, StudySettings, TrainSettings, Whole, build
from onfold.fitting.plan import make_plan

UNDEFENDED = "none"
_AXES = ("models", "data", "defenses", "attacks")
# Names become folders and cells of tables.
Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.+-]{0,59}$")]
Options = dict[str, Any]


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Model(_Strict):
    """Either a `base` to fine-tune on each data set, or a `classifier` that is ready."""

    base: str | None = None
    classifier: str | None = None
    training: Options = {}


class Data(_Strict):
    train: str
    test: str
    validation: str | None = None
    test_split: str | None = None
    train_rows: Count | None = None
    table: Options = {}
    # For every model that is trained on it, and every attack on it.
    training: Options = {}
    audit: Options = {}


class Defense(_Strict):
    """By default, the defense of its own name."""

    defense: str | None = None
    fit: Options = {}
    settings: Options = {}
    # More settings for one "model/data".
    settings_for: dict[str, Options] = {}
    train_rows: Count | None = None
    # Caps the rows of every attack, for a defense that is slow to ask.
    rows: Count | None = None


class Grid(_Strict):
    title: str = "Accuracy under attack"
    seeds: Annotated[list[Whole], Field(min_length=1)] = [0]
    lexicon: str | None = None
    clean_rows: Count | None = None
    measures: list[Literal["seconds", "suspicion"]] = []
    models: Annotated[dict[Name, Model], Field(min_length=1)]
    data: Annotated[dict[Name, Data], Field(min_length=1)]
    defenses: dict[Name, Defense] = {UNDEFENDED: Defense()}
    attacks: dict[Name, Options] = {}
    geometry: Options | None = None
    # A paper's percentages: "model/data/defense" -> an attack's name, "clean" or a measure -> figure.
    reported: dict[str, dict[str, float]] = {}

    @property
    def cells(self) -> list["Cell"]:
        """Those that share a model and data come together."""
        seeds = dict.fromkeys(self.seeds)
        return [Cell(self, *names) for names in product(self.models, self.data, self.defenses, seeds)]


@dataclass(frozen=True)
class Cell:
    """One guard, and what is done to it."""

    grid: Grid
    model: str
    data: str
    defense: str
    seed: int

    @property
    def training(self) -> Options:
        return self.grid.data[self.data].training | self.grid.models[self.model].training

    @property
    def fitting(self) -> Options | None:
        """None for the undefended model."""
        defense = self.grid.defenses[self.defense]
        if (name := defense.defense or self.defense) == UNDEFENDED:
            return None
        return {"lexicon": self.grid.lexicon, **defense.fit, "defense": name, "seed": self.seed}

    @property
    def settings(self) -> Options:
        defense = self.grid.defenses[self.defense]
        return defense.settings | defense.settings_for.get(f"{self.model}/{self.data}", {})

    @property
    def audits(self) -> dict[str, Options]:
        shared = {"lexicon": self.grid.lexicon, "rows": AuditSettings.rows, **self.grid.data[self.data].audit}
        audits = {name: shared | options | {"seed": self.seed} for name, options in self.grid.attacks.items()}
        most = self.grid.defenses[self.defense].rows
        return {name: audit | {"rows": min(audit["rows"], most)} if most else audit for name, audit in audits.items()}

    @property
    def study(self) -> Options | None:
        geometry = self.grid.geometry
        return None if geometry is None else {"lexicon": self.grid.lexicon, **geometry, "seed": self.seed}


def read_grid(path: Path, seen: tuple[Path, ...] = ()) -> Options:
    """The file's tables over those of the file that it `extends`."""
    if not path.is_file() or path.resolve() in seen:
        raise SettingsError(f"The grid {path} {'extends itself' if path.is_file() else 'does not exist'}. Check it.")
    try:
        with open_text(str(path)) as stream:
            values = tomllib.loads(stream.read())
    except tomllib.TOMLDecodeError as error:
        raise SettingsError(f"{path} is not TOML: {error}.") from error
    parent = values.pop("extends", None)
    return _merged(read_grid(path.parent / str(parent), (*seen, path.resolve())) if parent else {}, values)


def check_grid(values: Mapping[str, Any]) -> Grid:
    values = dict(values)
    if isinstance(defenses := values.get("defenses"), dict):
        values["defenses"] = {name: _with_its_like(name, defenses) for name in defenses}
    for axis, names in values.pop("only", {}).items():
        if axis not in _AXES or (unknown := [name for name in names if name not in values.get(axis, {})]):
            culprit = unknown[0] if axis in _AXES else axis
            raise SettingsError(f"The grid's [only] names {culprit!r}, which it does not define. Check the spelling.")
        values[axis] = {name: values[axis][name] for name in names}
    try:
        grid = Grid.model_validate(values)
    except ValidationError as error:
        problem = error.errors()[0]
        raise SettingsError(f"The grid's {'.'.join(map(str, problem['loc']))} is wrong. {problem['msg']}.") from None
    for cell in grid.cells:
        try:
            _check_cell(cell)
        except SettingsError as error:
            raise SettingsError(f"In the grid's cell {cell.model}/{cell.data}/{cell.defense}: {error}") from None
    return grid


def _with_its_like(name: str, defenses: Options) -> Any:
    """An entry that is `like` another changes that one's settings."""
    entry = defenses[name]
    if not isinstance(entry, dict) or "like" not in entry:
        return entry
    if (like := entry["like"]) not in defenses or "like" in defenses[like]:
        raise SettingsError(f"The defense {name} is like {like!r}. Name an entry that is not itself like another.")
    parent = {"defense": like} | defenses[like]
    # Its own settings come before the other's for single models.
    own = {"settings_for": dict.fromkeys(parent.get("settings_for", {}), entry.get("settings", {}))}
    return _merged(_merged(parent, own), {key: entry[key] for key in entry if key != "like"})


def _check_cell(cell: Cell) -> None:
    model = cell.grid.models[cell.model]
    if (model.base is None) == (model.classifier is None):
        raise SettingsError("Give the model either a base to fine-tune or a ready classifier.")
    build(TrainSettings, cell.training)
    build(StudySettings, cell.study or {})
    if cell.fitting:
        make_plan(build(FitSettings, cell.fitting), cell.settings)
    for audit in cell.audits.values():
        choose_suite(build(AuditSettings, audit))


def _merged(under: Options, over: Options) -> Options:
    tables = {key for key in over if isinstance(over[key], dict) and isinstance(under.get(key), dict)}
    return under | over | {key: _merged(under[key], over[key]) for key in tables}
