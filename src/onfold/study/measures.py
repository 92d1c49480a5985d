"""The two papers' evidence, each measured against controls."""

import importlib.util
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy.stats import mannwhitneyu
from sklearn.decomposition import PCA
from sklearn.manifold import TSNE

from onfold.backbones.backbone import Backbone
from onfold.core.errors import import_extra
from onfold.defenses.tmd import Tmd
from onfold.geometry.distances import jensen_shannon, local_dimension, mmd, wasserstein
from onfold.study.groups import Groups

GROUPS = ("clean", "substituted", "unsure", "attacked")
STUDY_SUMMARY, STUDY_PAGE = "geometry.json", "geometry.html"


@dataclass(frozen=True)
class Study:
    summary: dict[str, Any]
    # Measure or map -> group -> a value or a point for each text.
    values: dict[str, dict[str, np.ndarray]]
    maps: dict[str, dict[str, np.ndarray]]

    def __getitem__(self, key: str) -> Any:
        return self.summary[key]


@torch.no_grad()
def measure(groups: Groups, backbone: Backbone, manifold: Tmd, reference: torch.Tensor, seed: int) -> Study:
    encoded = {name: getattr(groups, name) for name in GROUPS}
    points = {name: group.embeddings.cpu().numpy() for name, group in encoded.items()}
    values = {
        "distance": {name: manifold.suspicion(group).cpu().numpy() for name, group in encoded.items()},
        "lid": {name: local_dimension(group.embeddings, reference).cpu().numpy() for name, group in encoded.items()},
        "margin": {name: backbone.task.confidence(group.logits.cpu().numpy()) for name, group in encoded.items()},
    }
    other = groups.other_clean.embeddings.cpu().numpy()
    compared = {name: (points[name], other) for name in GROUPS} | {
        "attacked/unsure": (points["attacked"], points["unsure"])
    }
    summary: dict[str, Any] = {
        "format": "onfold-geometry",
        "texts_a_group": len(other),
        "reference_texts": len(reference),
        **{name: _compare(by_group) for name, by_group in values.items()},
        "distributions": {
            name: {"mmd": mmd(*pair), "jensen_shannon": jensen_shannon(*pair), "wasserstein": wasserstein(*pair)}
            for name, pair in compared.items()
        },
        "departures": [*manifold.departures],
    }
    return Study(summary | {"conclusion": _conclude(summary)}, values, _maps(points, seed))


def _compare(values: dict[str, np.ndarray]) -> dict[str, dict[str, float]]:
    """Each group's mean, and how well the measure tells attacked texts from it (Mann-Whitney)."""
    table = {}
    for name, group in values.items():
        test = mannwhitneyu(values["attacked"], group)
        auroc = test.statistic / (len(group) * len(values["attacked"]))
        table[name] = {
            "mean": float(group.mean()),
            "auroc": float(auroc),
            "p_value": float(np.nan_to_num(test.pvalue, nan=1)),
        }
    return table


def _conclude(summary: dict[str, Any]) -> str:
    clean, unsure = summary["distance"]["clean"], summary["distance"]["unsure"]
    farther = [figures["auroc"] > 0.5 and figures["p_value"] < 0.05 for figures in (clean, unsure)]
    if not farther[0]:
        return f"Attacked texts lie no farther from the manifold than clean ones (AUROC {clean['auroc']:.2f})."
    return (
        f"Attacked texts lie farther from the manifold than clean ones (AUROC {clean['auroc']:.2f}), "
        f"{'and farther' if farther[1] else 'but no farther'} than the clean texts that are nearest to them in "
        f"confidence ({unsure['auroc']:.2f})."
    )


def _maps(points: dict[str, np.ndarray], seed: int) -> dict[str, dict[str, np.ndarray]]:
    threads, stacked = torch.get_num_threads(), np.vstack(list(points.values()))
    neighbours = min(30, len(stacked) // 4)
    methods = {"PCA": PCA(2, random_state=seed), "t-SNE": TSNE(perplexity=neighbours, random_state=seed)}
    if importlib.util.find_spec("umap"):
        methods["UMAP"] = import_extra("umap", "umap").UMAP(neighbours, random_state=seed, n_jobs=1)
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        flat = {name: np.split(method.fit_transform(stacked), len(points)) for name, method in methods.items()}
    # UMAP's numba resets the number of OpenMP threads, which torch shares and its rounding depends on.
    torch.set_num_threads(threads)
    return {name: dict(zip(points, parts, strict=True)) for name, parts in flat.items()}
