"""Manifold-Correcting Causal Flow (Dang and Ma, AAAI 2026), as derived in docs/mc2f.md."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional

from onfold.backbones.backbone import Backbone, Encoded
from onfold.core.progress import log, progress
from onfold.core.settings import Count, Positive, Weight
from onfold.defenses.base import DEFENSES, Detector, Material, Purifier
from onfold.geometry.distances import fisher_rao
from onfold.geometry.flow import RiemannianFlow
from onfold.geometry.geodesic import Geodesics, solve_geodesics
from onfold.geometry.metric import StratifiedMetric
from onfold.geometry.persistence import death_times, diagram_distance
from onfold.geometry.reduction import Reduction

_BATCH = 256
_TOPOLOGY_POINTS = 96
_PAIRS_A_STEP = 32
_CAUSAL_EVERY = 4
_UNROLLED_STEPS = 3
_NEIGHBOURS = 8
# While training, the threshold is this quantile of each batch.
_TRAINING_FLAG_RATE = 0.05


@dataclass(frozen=True, kw_only=True)
class Mc2fSettings:
    components: Count = 24
    experts: Count = 4
    rank: Count = 3
    epsilon: Positive = 0.5
    hidden: Count = 96
    flow_steps: Count = 3
    segments: Count = 4
    solver_steps: Count = 16
    stiffness: Positive = 1.0
    likelihood_weight: Weight = 1.0
    topology_weight: Weight = 1.0
    causal_weight: Weight = 1.0
    training_steps: Count = 800
    learning_rate: Positive = 5e-3


@dataclass(frozen=True)
class PairBatch:
    attacked: Tensor
    clean_logits: Tensor


@DEFENSES.register("mc2f")
class Mc2f(Detector, Purifier):
    """Flags an embedding whose log density is under τ, and moves it along a geodesic until it is not."""

    Settings = Mc2fSettings
    settings: Mc2fSettings
    gated = True
    reason = "unlikely under the density of natural text"
    tau: Tensor

    def __init__(self, settings: Mc2fSettings, width: int, components: int) -> None:
        super().__init__(settings, width=width, components=components)
        self.reduction = Reduction(width, components)
        metric = StratifiedMetric(components + 1, settings.experts, settings.rank, settings.epsilon)
        self.flow = RiemannianFlow(metric, components + 1, settings.hidden, settings.flow_steps)
        self.register_buffer("tau", torch.zeros(()))

    @classmethod
    def fit(cls, material: Material, settings: Mc2fSettings) -> Self:
        backbone, embeddings = material.backbone, material.encoded().embeddings
        components = min(settings.components, backbone.width // 2, len(embeddings) // 2)
        defense = cls(settings, backbone.width, components).to(backbone.device)
        defense.reduction.learn(embeddings)
        defense._train(defense.reduction(embeddings), _encode_pairs(material, settings), backbone)
        with torch.no_grad():
            # This τ stands when another detector does the flagging.
            held_out = defense.reduction(material.encoded(held_out=True).embeddings)
            defense.tau.copy_(defense.flow.log_density(held_out).quantile(_TRAINING_FLAG_RATE))
        return defense

    @property
    def departures(self) -> list[str]:
        return [
            "MC²F follows our own derivation, since the paper's equations are not available: a flow on "
            f"{self.layout['components']} principal components and the residual's length, with a low-rank metric."
        ]

    def suspicion(self, encoded: Encoded) -> Tensor:
        return -self.flow.log_density(self.reduction(encoded.embeddings))

    def calibrated(self, threshold: float) -> None:
        self.tau.fill_(-threshold)

    def purify(self, encoded: Encoded, backbone: Backbone) -> Tensor:
        return self.reduction.restore(self.geodesics(encoded.embeddings).ends, encoded.embeddings)

    def report(self, material: Material) -> list[str]:
        embeddings = material.encoded(held_out=True).embeddings
        paths = self.geodesics(embeddings)
        moved = paths.energy > 0
        if not moved.any():
            return []
        return [
            f"The geodesic solver converged within {self.settings.solver_steps} steps on "
            f"{int(paths.converged[moved].sum())} of the {int(moved.sum())} held-out texts that it moved."
        ]

    def geodesics(self, embeddings: Tensor, training: bool = False) -> Geodesics:
        """Each path's waypoints, energy and distance from log p ≥ τ, and whether it converged."""
        return solve_geodesics(
            self.reduction(embeddings),
            self.flow.metric.squared_length,
            lambda ends: self.tau - self.flow.log_density(ends),
            segments=self.settings.segments,
            max_steps=_UNROLLED_STEPS if training else self.settings.solver_steps,
            stiffness=self.settings.stiffness,
            differentiable=training,
        )

    def likelihood_loss(self, points: Tensor, log_density: Tensor, offsets: Tensor) -> Tensor:
        """−log p, plus the term that fixes G's scale.

        Alone, −log p would shrink det G to its floor. With the added ½ dᵀGd − log det G, G becomes the precision
        of the offsets d from a point to its neighbours.
        """
        metric = self.flow.metric
        anchor = metric.squared_length(points, offsets) / 2 - metric.log_det(points)
        return (anchor - log_density).mean() / points.shape[1]

    @staticmethod
    def topology_loss(points: Tensor, latent: Tensor) -> Tensor:
        """Between diagrams of unit mean death time, since a flow must be free to rescale."""
        before, after = (death_times(cloud[:_TOPOLOGY_POINTS]) for cloud in (points, latent))
        return diagram_distance(*(deaths / deaths.mean().clamp(min=1e-9) for deaths in (before, after))) / len(before)

    def causal_loss(self, pairs: PairBatch, backbone: Backbone) -> Tensor:
        purified = self.reduction.restore(self.geodesics(pairs.attacked, training=True).ends, pairs.attacked)
        both = (backbone.head(purified), pairs.clean_logits)
        if backbone.task.multi_label:
            both = (functional.pad(both[0][..., None], (1, 0)), functional.pad(both[1][..., None], (1, 0)))
        return fisher_rao(*(logits.log_softmax(-1) for logits in both)).mean()

    def _train(self, points: Tensor, pairs: PairBatch | None, backbone: Backbone) -> None:
        settings, parameters = self.settings, list(self.flow.parameters())
        neighbours, scale = _neighbours(points)
        optimizer = torch.optim.AdamW(parameters, settings.learning_rate, fused=True)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, settings.training_steps)
        with progress("Learning the flow", settings.training_steps, "step") as bar:
            for step in range(settings.training_steps):
                rows = torch.randperm(len(points))[:_BATCH]
                batch = points[rows]
                offsets = (points[neighbours[rows, torch.randint(neighbours.shape[1], rows.shape)]] - batch) / scale
                latent, log_density = self.flow(batch)
                self.tau = log_density.detach().quantile(_TRAINING_FLAG_RATE)
                loss = settings.likelihood_weight * self.likelihood_loss(batch, log_density, offsets)
                if settings.topology_weight:
                    loss = loss + settings.topology_weight * self.topology_loss(batch, latent)
                if pairs and step % _CAUSAL_EVERY == 0:
                    chosen = torch.randperm(len(pairs.attacked))[:_PAIRS_A_STEP]
                    some = PairBatch(pairs.attacked[chosen], pairs.clean_logits[chosen])
                    loss = loss + settings.causal_weight * self.causal_loss(some, backbone)
                optimizer.zero_grad()
                loss.backward(inputs=parameters)
                if torch.nn.utils.clip_grad_norm_(parameters, 1.0).isfinite():
                    optimizer.step()
                schedule.step()
                bar.update()


def _encode_pairs(material: Material, settings: Mc2fSettings) -> PairBatch | None:
    if not settings.causal_weight:
        return None
    if not material.pairs:
        log.warning("No training text could be attacked, so MC²F is fitted without its causal loss.")
        return None
    attacked = material.backbone.encode([pair.attacked for pair in material.pairs])
    return PairBatch(attacked.embeddings, material.backbone.encode([pair.clean for pair in material.pairs]).logits)


def _neighbours(points: Tensor) -> tuple[Tensor, Tensor]:
    """Each point's nearest others among at most 20,000, and the size of a typical coordinate of an offset."""
    reference = points[:20_000]
    count = min(_NEIGHBOURS + 1, len(reference))
    found = [torch.cdist(part, reference).topk(count, largest=False) for part in points.split(1024)]
    distances, indices = (torch.cat(column)[:, 1:] for column in zip(*found, strict=True))
    return indices, (distances.square().mean() / points.shape[1]).sqrt().clamp(min=1e-6)
