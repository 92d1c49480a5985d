"""A whole grid: estimate it, train its models, run its cells and write its tables."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from onfold.backbones.devices import resolve_device
from onfold.core.errors import DataError
from onfold.core.files import PathLike, check_folder, write_json, write_text
from onfold.core.progress import log, progress
from onfold.core.settings import ClusterSettings, ExperimentSettings, divide
from onfold.experiments import cost
from onfold.experiments.grid import Grid, check_grid, read_grid
from onfold.experiments.inputs import Places, Rows, located
from onfold.experiments.results import gather_results
from onfold.experiments.work import MARKER, Worker
from onfold.report.grid_tables import FORMATS
from onfold.runners.jobs import run_jobs


def experiment(
    grid: PathLike | Mapping[str, Any], *, out: PathLike, device: str | None = None, **options: Any
) -> dict[str, Any]:
    """Run a grid file, or its content, and write its tables into `out`. Running it again resumes."""
    chosen, cluster = divide(options, ExperimentSettings, ClusterSettings)
    name, folder = "grid" if isinstance(grid, Mapping) else Path(grid).stem, Path(out).resolve()
    plan = _checked(grid, chosen)
    check_folder(folder, MARKER)
    rows = {key: Rows(data) for key, data in plan.data.items()}
    jobs = [(cell, Places.of(cell, rows[cell.data], folder)) for cell in plan.cells]
    estimate = cost.estimate(jobs, rows, resolve_device("auto" if cluster.is_used else device or "auto"))
    log.info("%s", estimate)
    if chosen.estimate:
        return {"estimate": vars(estimate)}
    write_json(folder / MARKER, {"format": "onfold-experiment", "format_version": 1})
    pending = [(cell, places) for cell, places in jobs if not places.is_finished]
    untrained = {p.model: (cell, p) for cell, p in pending if plan.models[cell.model].base and not p.model.exists()}
    for step, of_step in ((Worker.train, list(untrained.values())), (Worker.run, pending)):
        with progress("Running the grid", len(of_step), "cell") as bar:
            for _ in run_jobs(partial(_start, step, folder, device), of_step, cluster, device or "auto"):
                bar.update()
    results = gather_results(plan, jobs, folder)
    for suffix, render in FORMATS.items():
        write_text(folder / f"{name}.table.{suffix}", render(results))
    return results


def _start(step: Callable[..., None], folder: Path, device: str | None) -> Callable[[Any], None]:
    return partial(step, Worker(folder, device))


def _checked(grid: PathLike | Mapping[str, Any], chosen: ExperimentSettings) -> Grid:
    values, home = (grid, Path()) if isinstance(grid, Mapping) else (read_grid(Path(grid)), Path(grid).parent)
    plan = located(check_grid(values), Path(chosen.data or home))
    changes: dict[str, Any] = {"lexicon": str(Path(chosen.lexicon).resolve())} if chosen.lexicon else {}
    if most := chosen.rows:
        capped = {name: {"rows": min(most, defense.rows or most)} for name, defense in plan.defenses.items()}
        changes["defenses"] = {name: plan.defenses[name].model_copy(update=cap) for name, cap in capped.items()}
    plan = plan.model_copy(update=changes)
    if plan.lexicon and not Path(plan.lexicon).is_file():
        raise DataError(f"There is no lexicon file {plan.lexicon}. Give it with --lexicon, or its folder with --data.")
    return plan
