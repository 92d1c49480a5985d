"""The grids in grids/two-cores/, from which the results page is written."""

from pathlib import Path

from common import Bench, record

import onfold

GRIDS = {path.stem: path for path in sorted(Path(__file__).parents[1].glob("grids/two-cores/*.toml"))}
KEPT = ("rows", "value", "low", "high", "undefended", "reported")

bench = Bench(__doc__, *GRIDS)
for name in bench.parts:
    results = onfold.experiment(GRIDS[name], data=bench.data, out=bench.cache / "runs")
    cells = {}
    for figure in results["figures"]:
        kept = {key: figure[key] for key in KEPT if figure.get(key) is not None}
        cells.setdefault(figure["defense"], {})[figure["measure"]] = kept
    for defense, figures in cells.items():
        record("grids", f"{name}:{defense}", figures)
    record("grids", f"{name}, departures", results["departures"])
