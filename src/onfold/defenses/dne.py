"""Dirichlet Neighborhood Ensemble (Zhou et al., ACL 2021)."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from onfold.backbones.backbone import Backbone
from onfold.backbones.tokens import Batch
from onfold.core.settings import Count, Positive, Whole
from onfold.core.texts import Text
from onfold.defenses import hulls
from onfold.defenses.base import DEFENSES, Material
from onfold.defenses.smoothing import Smoothed, VoteSettings, training_draw
from onfold.defenses.student import Student


@dataclass(frozen=True, kw_only=True)
class DneSettings(VoteSettings):
    synonyms: Count = 8
    second_synonyms: Count = 32
    # The paper's α, and its λ: the factor on α for synonyms of synonyms.
    concentration: Positive = 1.0
    second_share: Positive = 0.5
    search_steps: Whole = 3
    # At 10, the search leaves too little of a short text, and MiniLM loses ten points of clean accuracy on SST-2.
    search_rate: Positive = 1.0
    # The paper's r: how much more a confident vote counts.
    vote_power: Positive = 3.0


@DEFENSES.register("dne")
class Dne(Smoothed):
    """Trains on points of the two-hop hull, moved to raise the loss, and votes over points of the one-hop hull."""

    Settings = DneSettings
    first_hop: Tensor
    _second_hop: Tensor

    def __init__(self, settings: DneSettings, shapes: list[list[int]], vocabulary: int) -> None:
        super().__init__(settings, shapes, vocabulary=vocabulary)
        self.register_buffer("first_hop", hulls.corner_table({}, vocabulary, settings.synonyms))

    @classmethod
    def prepare(cls, material: Material, settings: DneSettings) -> dict[str, Any]:
        return {"vocabulary": len(material.backbone.tokenizer)}

    @property
    def departures(self) -> Sequence[str]:
        second = f"keeps at most {self.settings.second_synonyms} second neighbours"
        return self.unlike_the_paper("DNE", second, self.vote_departure)

    def training_material(self, material: Material) -> Material:
        settings, size = self.settings, len(self.first_hop)
        first, second = hulls.token_synonyms(material, settings.synonyms), {}
        for token, near in first.items():
            reached = dict.fromkeys(far for other in near for far in first.get(other, ()))
            second[token] = [far for far in reached if far != token and far not in near][: settings.second_synonyms]
        self.first_hop.copy_(hulls.corner_table(first, size, settings.synonyms))
        self._second_hop = hulls.corner_table(second, size, settings.second_synonyms).to(self.first_hop)
        return material

    def corners(self, ids: Tensor, two_hops: bool) -> Tensor:
        return torch.column_stack([ids, self.first_hop[ids], *([self._second_hop[ids]] if two_hops else [])])

    def draw_scores(self, corners: Tensor, draw: np.random.Generator) -> Tensor:
        """Log gamma variates, whose softmax is a Dirichlet sample."""
        concentration = np.full(corners.shape, self.settings.concentration)
        concentration[:, 1 + self.settings.synonyms :] *= self.settings.second_share
        return torch.tensor(
            np.log(draw.standard_gamma(concentration) + 1e-30), device=corners.device, dtype=torch.float
        )

    def learn(self, student: Student, rows: list[int]) -> None:
        batch = student.batch(rows)
        corners = self.corners(batch.ids, two_hops=True)

        def loss(scores: Tensor) -> Tensor:
            weights = hulls.hull_weights(scores, corners)
            move = partial(hulls.move_within_hull, weights=weights, corners=corners, table=student.word_table)
            return student.loss(student.logits(batch, move), batch)

        scores = self.draw_scores(corners, training_draw())
        for _ in range(self.settings.search_steps):
            (slope,) = torch.autograd.grad(loss(scores.requires_grad_()), scores)
            scores = scores.detach() + self.settings.search_rate * slope / batch.norms(slope).clamp(min=1e-12)
        loss(scores).backward()

    def read_copies(self, texts: list[Text], draws: list[np.random.Generator], encoder: Backbone) -> Tensor:
        table = encoder.model.get_input_embeddings().weight

        def move(states: Tensor, batch: Batch) -> Tensor:
            corners = self.corners(batch.ids, two_hops=False)
            of_texts = zip(corners.split(batch.lengths), batch.rows, strict=True)
            scores = torch.cat([self.draw_scores(part, draws[row]) for part, row in of_texts])
            return hulls.move_within_hull(states, hulls.hull_weights(scores, corners), corners, table)

        return encoder.head(encoder.embed_rewritten(texts, 0, move))

    def tally(self, probabilities: Tensor) -> Tensor:
        """CBW-D: a vote weighs as much as its best class leads the others."""
        leads = (probabilities.amax(-1, keepdim=True) - probabilities) ** self.settings.vote_power
        weights = leads.sum(-1, keepdim=True) + 1e-12
        return (weights * probabilities).sum(-2) / weights.sum(-2)
