"""Copy the plots that docs/geometry.md shows out of the pages that detectors.py wrote."""

import re
from pathlib import Path

from common import Bench

bench = Bench(__doc__, "sst2", "ag_news")
FOLDER = Path(__file__).parents[1] / "docs/figures"
FOLDER.mkdir(exist_ok=True)
for name in bench.parts:
    distance, _, _, pca, *_ = re.findall(
        r"<svg.*?</svg>", (bench.cache / "studies" / name / "geometry.html").read_text(), re.DOTALL
    )
    for title, svg in (("distance", distance), ("pca", pca)):
        (FOLDER / f"{name}-{title}.svg").write_text(svg.replace("<svg ", '<svg style="background: white" ', 1))
