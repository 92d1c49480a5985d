"""A sum of per-word scores, trained on its exact worst case over word swaps."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from onfold.core.progress import progress
from onfold.core.settings import Count, Positive, Weight

_INSERTED_WORDS = 5
_STEPS_A_SEARCH = 4
_NUMBERS_AT_ONCE = 1 << 22


@dataclass(frozen=True, kw_only=True)
class WorstCaseSettings:
    steps: Count = 500
    word_rate: Positive = 0.05
    clean_weight: Weight = 4.0
    # Of the loss under the certified swaps, and under a wider set that stands for candidates it has never seen.
    certified_weight: Weight = 1.0
    wide_weight: Weight = 1.0
    # Of the loss under a masked LM's swaps, and with filler words inserted.
    masked_weight: Weight = 0.7
    insertion_weight: Weight = 0.5
    # The bound on the encoder's voice that training assumes.
    margin: Weight = 1.25
    sparsity: Weight = 1.5
    batch_words: Count = 40_000


@dataclass(frozen=True)
class Corpus:
    """Word 0 is padding, and scores nothing."""

    # (texts, longest)
    words: Tensor
    labels: Tensor
    limits: Tensor
    # For each set of swaps, (words that occur in texts, options), padded with the word itself.
    options: Sequence[Tensor]
    # (the first texts, longest, options): each word, and what a masked LM would put in its place.
    in_context: Tensor
    fillers: Tensor
    # (vocabulary, features)
    vectors: Tensor


def length_scale(count: Tensor | int) -> Tensor | float:
    """Long texts would otherwise have huge margins. Swaps do not change a text's length."""
    return (count + 16) ** -0.5 * 6


def worst_margins(gaps: Tensor, worst_gaps: Tensor, limits: Tensor) -> Tensor:
    """The least sum of `gaps` (texts, words, rivals) when up to `limits` words take their `worst_gaps`."""
    drops = (gaps - worst_gaps).topk(min(int(limits.max()), gaps.shape[1]), dim=1).values
    within = torch.arange(drops.shape[1]) < limits[:, None]
    return gaps.sum(1) - (drops * within[..., None]).sum(1)


def learn_word_scores(corpus: Corpus, classes: int, settings: WorstCaseSettings) -> tuple[Tensor, Tensor]:
    """(vocabulary, classes) scores and a bias. A score is a word's own entry plus a map of its vector."""
    table = nn.Parameter(torch.zeros(len(corpus.vectors), classes))
    mapping = nn.Parameter(torch.zeros(corpus.vectors.shape[1], classes))
    bias = nn.Parameter(torch.zeros(classes))
    groups: list[dict[str, Any]] = [{"params": [table, bias]}, {"params": [mapping], "lr": settings.word_rate / 5}]
    optimizer = torch.optim.Adam(groups, settings.word_rate, eps=1e-4, fused=True)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0.02, settings.steps)
    count = len(corpus.words)
    size = max(64, settings.batch_words * count // max(1, int((corpus.words > 0).sum())))
    real = (torch.arange(len(table)) > 0)[:, None]
    with progress("Learning word scores", settings.steps, "step") as bar:
        for step in range(settings.steps):
            scores = (table + corpus.vectors @ mapping) * real
            gaps = scores[:, :, None] - scores[:, None, :]
            if step % _STEPS_A_SEARCH == 0:
                worst_swaps = [_worst_options(gaps.detach(), options) for options in corpus.options]
            # The attacker's budget grows from nothing, or the only safe answer at first would be silence.
            strength = min(1, 3 * (step + 1) / settings.steps)
            sample = _Sample(corpus, torch.randperm(count)[:size], gaps, bias, strength)
            loss = sample.loss(worst_swaps, settings)
            if len(corpus.in_context):
                rows = torch.randperm(len(corpus.in_context))[: max(16, size // 6)]
                in_context = _Sample(corpus, rows, gaps, bias, strength).loss_in_context(settings)
                loss = loss + settings.masked_weight * in_context
            optimizer.zero_grad()
            (loss + settings.sparsity * table.square().sum() / count).backward()
            optimizer.step()
            schedule.step()
            bar.update()
    return ((table + corpus.vectors @ mapping) * real).detach(), bias.detach()


def _worst_options(gaps: Tensor, options: Tensor) -> Tensor:
    """(words, classes, classes): the option that most favours the second class over the first."""
    flat = gaps.flatten(1)
    parts = options.split(max(1, _NUMBERS_AT_ONCE // (options.shape[1] * flat.shape[1])))
    worst = [part.gather(1, functional.embedding(part, flat).min(1).indices) for part in parts]
    return torch.cat(worst).view(-1, *gaps.shape[1:])


class _Sample:
    """Some training texts. `gaps[w, y, c]` is how much word w favours class y over class c."""

    def __init__(self, corpus: Corpus, rows: Tensor, gaps: Tensor, bias: Tensor, strength: float) -> None:
        self._corpus, self._rows, self._gaps = corpus, rows, gaps
        lengths = (corpus.words[rows] > 0).sum(1, keepdim=True)
        self._words, self._labels = corpus.words[rows, : max(1, int(lengths.max()))], corpus.labels[rows]
        self._limits = (corpus.limits[rows] * strength).ceil().long()
        self._scale, self._offset = length_scale(lengths), bias[self._labels, None] - bias
        self._clean = self._at_words(gaps)

    def loss(self, worst_swaps: Sequence[Tensor], settings: WorstCaseSettings) -> Tensor:
        margins = self._clean.sum(1) * self._scale + self._offset
        # Being wrong by less than the bound is only half a fault, since the encoder can mend it.
        loss = settings.clean_weight * (self._shortfall(margins, 0) + self._shortfall(margins, -settings.margin)) / 2
        padding = _INSERTED_WORDS * self._scale * self._gaps[self._corpus.fillers].amin(0)[self._labels]
        loss = loss + settings.insertion_weight * self._shortfall(margins + padding, 0)
        for weight, swaps in zip((settings.certified_weight, settings.wide_weight), worst_swaps, strict=True):
            shortfall = self._shortfall(self._worst(self._at_words(self._gaps.gather(0, swaps))), settings.margin)
            # Flattened, so that texts which cannot be saved do not drown those which can.
            loss = loss + weight * 2 * (shortfall / 2).log1p()
        return loss.mean()

    def loss_in_context(self, settings: WorstCaseSettings) -> Tensor:
        """A masked LM cannot be withstood. It is enough if it cannot overrule the encoder."""
        width, gaps = self._words.shape[1], self._gaps.flatten(0, 1)
        options = self._corpus.in_context[self._rows, :width].long()
        choices = (options * gaps.shape[1] + self._labels[:, None, None]).flatten(0, 1)
        worst = gaps.gather(0, choices.gather(1, functional.embedding(choices, gaps.detach()).min(1).indices))
        return self._shortfall(self._worst(worst.view_as(self._clean)), -settings.margin).mean()

    def _at_words(self, gaps: Tensor) -> Tensor:
        """(texts, words, rivals)"""
        return functional.embedding(self._words * gaps.shape[1] + self._labels[:, None], gaps.flatten(0, 1))

    def _worst(self, worst_gaps: Tensor) -> Tensor:
        return worst_margins(self._clean, worst_gaps, self._limits) * self._scale + self._offset

    def _shortfall(self, margins: Tensor, wanted: float) -> Tensor:
        rivals = 1 - functional.one_hot(self._labels, margins.shape[1])
        return functional.cross_entropy((wanted - margins) * rivals, self._labels, reduction="none")
