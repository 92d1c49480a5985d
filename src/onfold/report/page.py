"""What every page shares: escaped templates and inline charts."""

import io
from collections.abc import Mapping, Sequence
from typing import Any

import jinja2
import matplotlib
import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from onfold.core.texts import visible

GREY, BLUE, ORANGE, GREEN = "#8a8f98", "#1f6feb", "#d9730d", "#2da44e"

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("onfold.report"), autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True
)
_TEMPLATES.filters["visible"] = visible
_TEMPLATES.filters["percent"] = lambda value: "–" if value is None else f"{value:.1%}"


def render(template: str, **values: Any) -> str:
    return _TEMPLATES.get_template(template).render(values)


def new_chart(x_label: str = "", y_label: str = "") -> Axes:
    axes = Figure(figsize=(4.6, 3), layout="constrained").subplots()
    axes.set(xlabel=x_label, ylabel=y_label)
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def to_svg(axes: Axes) -> Markup:
    axes.legend(frameon=False, fontsize=8)
    buffer = io.StringIO()
    # A fixed salt makes the same audit give the same file.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "onfold"}):
        metadata = dict.fromkeys(("Date", "Creator", "Format", "Type"))
        axes.figure.figure.savefig(buffer, format="svg", transparent=True, metadata=metadata)
    return Markup(buffer.getvalue()[buffer.getvalue().index("<svg") :])


def histograms(groups: Mapping[str, tuple[Sequence[float] | np.ndarray, str]], x_label: str) -> Markup:
    """`groups` maps a name to its values and colour."""
    axes = new_chart(x_label, "share of texts")
    filled = {name: (np.asarray(values), colour) for name, (values, colour) in groups.items() if len(values)}
    bins = np.histogram_bin_edges(np.concatenate([values for values, _ in filled.values()]), 24).tolist()
    for name, (values, colour) in filled.items():
        weights = np.full(len(values), 1 / len(values))
        axes.hist(values, bins, weights=weights, color=colour, alpha=0.15)
        axes.hist(values, bins, weights=weights, color=colour, histtype="step", linewidth=1.5, label=name)
    return to_svg(axes)
