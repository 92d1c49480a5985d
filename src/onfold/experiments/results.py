"""A grid's figures, gathered from the folders of its cells."""

import json
from pathlib import Path
from statistics import fmean
from typing import Any

from onfold.auditing.folder import REPORT, SUMMARY
from onfold.auditing.statistics import interval
from onfold.experiments.grid import Cell, Grid
from onfold.experiments.inputs import Places
from onfold.study.measures import STUDY_PAGE, STUDY_SUMMARY

CLEAN = "clean"


def gather_results(grid: Grid, jobs: list[tuple[Cell, Places]], out: Path) -> dict[str, Any]:
    """One entry of `figures` for each cell and measure."""
    figures, studies = [], []
    departures: dict[str, None] = {}
    for cell, places in jobs:
        where = {"model": cell.model, "data": cell.data, "defense": cell.defense, "seed": cell.seed}
        clean = json.loads(places.clean.read_bytes())
        found = {CLEAN: {"rows": clean["rows"], **_share(clean["right"] / clean["rows"], clean["rows"])}}
        found |= {name: {"rows": clean["rows"], "value": clean[name]} for name in grid.measures if name in clean}
        departures |= dict.fromkeys(clean["departures"])
        for name, folder in places.audits.items():
            summary = json.loads((folder / SUMMARY).read_bytes())
            found[name] = _attack_figures(summary) | {"report": (folder / REPORT).relative_to(out).as_posix()}
            departures |= dict.fromkeys(summary["departures"])
        reported = grid.reported.get(f"{cell.model}/{cell.data}/{cell.defense}", {})
        for name, entry in found.items():
            paper = reported[name] / (1 if name in grid.measures else 100) if name in reported else None
            figures.append(where | {"measure": name, "reported": paper} | entry)
        if places.study:
            conclusion = json.loads((places.study / STUDY_SUMMARY).read_bytes())["conclusion"]
            page = (places.study / STUDY_PAGE).relative_to(out).as_posix()
            studies.append(where | {"conclusion": conclusion, "report": page})
    return {"title": grid.title, "figures": figures, "studies": studies, "departures": list(departures)}


def _attack_figures(summary: dict[str, Any]) -> dict[str, Any]:
    queries = [step["mean_queries"] for step in summary["attacks"] if step["attacked"] and step["mode"] == "direct"]
    return {
        "rows": summary["rows"],
        **_share(summary["worst_case_accuracy"], summary["rows"]),
        "undefended": summary.get("undefended", summary)["worst_case_accuracy"],
        "adaptive": summary["adaptive"],
        "queries": fmean(queries) if queries else None,
    }


def _share(value: float, rows: int) -> dict[str, Any]:
    low, high = interval(round(value * rows), rows)
    return {"value": value, "low": low, "high": high}
