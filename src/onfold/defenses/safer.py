"""SAFER (Ye, Gong and Liu, ACL 2020): a vote over random synonym swaps, with a probabilistic certificate."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from onfold.backbones.backbone import Backbone
from onfold.core.settings import Count, Rate
from onfold.core.texts import Text, fields, with_field
from onfold.defenses.base import DEFENSES, Material
from onfold.defenses.smoothing import Smoothed, VoteSettings, training_draw
from onfold.defenses.student import Student
from onfold.lexicon.neighbours import NeighbourTable, WordNetGraph
from onfold.lexicon.words import STOP_WORDS, WORD, change_limit, find_words

_REPORTED_TEXTS = 50


@dataclass(frozen=True, kw_only=True)
class SaferSettings(VoteSettings):
    # The paper's K: a word is drawn from itself and its nearest neighbours, this many in all, and at most 51.
    perturbations: Count = 20
    certifying_votes: Count = 1000
    # The chance that a certificate is false.
    risk: Rate = 0.01


@DEFENSES.register("safer")
class Safer(Smoothed):
    """Synonyms are a word's nearest neighbours in the user's lexicon, or else in WordNet."""

    Settings = SaferSettings

    def __init__(self, settings: SaferSettings, shapes: list[list[int]], lexicon: dict[str, list[str]]) -> None:
        super().__init__(settings, shapes, lexicon=lexicon)
        self._graph = NeighbourTable(lexicon) if lexicon else WordNetGraph()
        self.perturbations = lru_cache(maxsize=1 << 17)(self._find_perturbations)

    @classmethod
    def prepare(cls, material: Material, settings: SaferSettings) -> dict[str, Any]:
        return {"lexicon": material.neighbours.table() if material.neighbours else {}}

    @property
    def departures(self) -> Sequence[str]:
        sets = f"draws from the {self.settings.perturbations} nearest words in the lexicon's graph, in lower case"
        return self.unlike_the_paper("SAFER", sets, self.vote_departure)

    def perturbed(self, text: Text, draw: np.random.Generator) -> Text:
        def swap(match: Any) -> str:
            options = self.perturbations(match[0].lower())
            return options[int(draw.random() * len(options))]

        for index, part in enumerate(fields(text)):
            text = with_field(text, index, WORD.sub(swap, part))
        return text

    def learn(self, student: Student, rows: list[int]) -> None:
        draw = training_draw()
        batch = student.batch(rows, [self.perturbed(student.material.texts[row], draw) for row in rows])
        student.loss(student.logits(batch), batch).backward()

    def read_copies(self, texts: list[Text], draws: list[np.random.Generator], encoder: Backbone) -> Tensor:
        return encoder.encode(list(map(self.perturbed, texts, draws))).logits

    def tally(self, probabilities: Tensor) -> Tensor:
        """The majority. The mean probability counts as one more vote, and so only breaks ties."""
        votes = functional.one_hot(probabilities.argmax(-1), probabilities.shape[-1]).sum(-2)
        return (votes + probabilities.mean(-2)) / (probabilities.shape[-2] + 1)

    def reach(self, text: str, limit: int) -> float:
        """The paper's q: the most that swapping `limit` words for synonyms can change any label's share of votes."""
        overlaps = sorted(self._least_overlap(word.text.lower()) for word in find_words(text))
        return 1 - math.prod(overlaps[:limit])

    def certified_label(self, text: str, encoder: Backbone) -> int | None:
        """The label that endlessly many votes give under every swap within the audit's limit, but for `risk`."""
        settings, classes = self.settings, len(encoder.task.labels)
        error = math.sqrt(math.log(classes / settings.risk) / (2 * settings.certifying_votes))
        needed = 2 * (self.reach(text, change_limit(len(find_words(text)))) + error)
        if needed >= 1 or encoder.task.multi_label:
            return None
        votes = self.ballots([text], encoder, settings.certifying_votes)[0].argmax(1)
        shares, labels = (torch.bincount(votes, minlength=classes) / len(votes)).topk(2)
        return int(labels[0]) if shares[0] - shares[1] > needed else None

    def report(self, material: Material) -> Sequence[str]:
        texts = [text for text in material.held_out.texts[:_REPORTED_TEXTS] if isinstance(text, str)]
        certified = sum(self.certified_label(text, material.backbone) is not None for text in texts)
        return [f"SAFER's bound certifies {certified} of {len(texts)} held-out texts."] * bool(texts)

    def _find_perturbations(self, word: str) -> tuple[str, ...]:
        return (word, *(() if word in STOP_WORDS else self._graph.widened(word)))[: self.settings.perturbations]

    def _least_overlap(self, word: str) -> float:
        """One less the total variation between two uniform draws, which need not be from sets of one size."""
        own = set(self.perturbations(word))
        others = (set(self.perturbations(other)) for other in self._graph.nearest(word) if word not in STOP_WORDS)
        return min((len(own & other) / max(len(own), len(other)) for other in others), default=1.0)
