"""What the defenses that vote over random copies of a text share."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from onfold.backbones.backbone import Backbone
from onfold.core.seeds import derive_seed
from onfold.core.settings import Count
from onfold.core.task import Task
from onfold.core.texts import Text, fields
from onfold.defenses.base import Voter
from onfold.defenses.retrained import Retrained, RetrainSettings

_COPIES_AT_ONCE = 2048


@dataclass(frozen=True, kw_only=True)
class VoteSettings(RetrainSettings):
    votes: Count = 16
    # The papers draw anew on every call. Otherwise the text seeds its copies, and always gets the same answer.
    fresh_votes: bool = False


class Smoothed(Retrained, Voter):
    @property
    def is_random(self) -> bool:
        return self.settings.fresh_votes

    @property
    def vote_departure(self) -> str:
        return f"takes {self.settings.votes} votes" + ", seeded by the text" * (not self.is_random)

    @abstractmethod
    def read_copies(self, texts: list[Text], draws: list[np.random.Generator], encoder: Backbone) -> Tensor:
        """The logits of one random copy of each text."""

    @abstractmethod
    def tally(self, probabilities: Tensor) -> Tensor:
        """(..., votes, classes) -> (..., classes)"""

    def vote(self, texts: Sequence[Text], encoder: Backbone) -> Tensor:
        shares = self.tally(probabilities(self.ballots(texts, encoder, self.settings.votes), encoder.task))
        logs = shares.clamp(min=1e-30).log()
        return logs[..., 0] - logs[..., 1] if encoder.task.multi_label else logs

    def ballots(self, texts: Sequence[Text], encoder: Backbone, votes: int) -> Tensor:
        """(texts, votes, labels) logits."""
        salt = int(torch.randint(1 << 62, ())) if self.is_random else None
        copies = [(row, text, vote) for row, text in enumerate(texts) for vote in range(votes)]
        seeds = [derive_seed(*fields(text)) if salt is None else salt + row for row, text in enumerate(texts)]
        parts = []
        for start in range(0, len(copies), _COPIES_AT_ONCE):
            part = copies[start : start + _COPIES_AT_ONCE]
            draws = [np.random.default_rng([seeds[row], vote]) for row, _, vote in part]
            parts.append(self.read_copies([text for _, text, _ in part], draws, encoder.forgetting()))
        return torch.cat(parts).unflatten(0, (len(texts), votes))


def probabilities(logits: Tensor, task: Task) -> Tensor:
    """(texts, votes, labels) -> (texts, votes, classes), or for many labels (texts, labels, votes, yes and no)."""
    return (
        torch.stack([logits.sigmoid(), (-logits).sigmoid()], -1).transpose(1, 2)
        if task.multi_label
        else logits.softmax(-1)
    )


def training_draw() -> np.random.Generator:
    return np.random.default_rng(int(torch.randint(1 << 62, ())))
