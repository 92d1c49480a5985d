"""The geometry study's page."""

import numpy as np
from markupsafe import Markup

from onfold.report import page
from onfold.study.measures import Study

_STYLES = {
    "clean": ("clean", page.BLUE),
    "substituted": ("randomly substituted", page.GREEN),
    "unsure": ("clean, low confidence", page.GREY),
    "attacked": ("attacked", page.ORANGE),
}
_MEASURES = {"distance": "distance to the manifold", "lid": "local intrinsic dimensionality", "margin": "logit margin"}


def render_study(study: Study) -> str:
    histograms = {
        name: page.histograms(
            {title: (study.values[name][group], colour) for group, (title, colour) in _STYLES.items()}, label
        )
        for name, label in _MEASURES.items()
    }
    maps = {name: _scatter(points) for name, points in study.maps.items()}
    titles = {group: title for group, (title, _) in _STYLES.items()}
    return page.render("study.html", summary=study.summary, histograms=histograms, maps=maps, titles=titles)


def _scatter(points: dict[str, np.ndarray]) -> Markup:
    axes = page.new_chart()
    for group, (title, colour) in _STYLES.items():
        axes.plot(*points[group].T, ".", color=colour, markersize=4, alpha=0.7, label=title)
    axes.set(xticks=[], yticks=[])
    return page.to_svg(axes)
