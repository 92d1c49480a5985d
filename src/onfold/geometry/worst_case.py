"""A sum of per-word scores, trained on its exact worst case over word swaps."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from onfold.core.progress import progress
from onfold.core.settings import Count, Positive, Weight


@dataclass(frozen=True, kw_only=True)
class WorstCaseSettings:
    steps: Count = 400
    word_rate: Positive = 0.04
    clean_weight: Weight = 4.0
    # Of the loss under the certified swaps, and under a wider set that stands for candidates it has never seen.
    certified_weight: Weight = 1.0
    wide_weight: Weight = 1.0
    # The margin that the worst case should keep.
    margin: Weight = 1.0
    sparsity: Weight = 0.2
    batch_words: Count = 60_000


@dataclass(frozen=True)
class Corpus:
    """Word 0 is padding, and scores nothing."""

    # (texts, longest)
    words: Tensor
    labels: Tensor
    limits: Tensor
    # For each set of swaps, (words that occur in texts, options), padded with the word itself.
    options: Sequence[Tensor]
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
    groups: list[dict[str, Any]] = [{"params": [table, bias]}, {"params": [mapping], "lr": settings.word_rate / 10}]
    optimizer = torch.optim.Adam(groups, settings.word_rate, eps=1e-4, fused=True)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0.02, settings.steps)
    lengths = (corpus.words > 0).sum(1)
    size = max(64, settings.batch_words // corpus.words.shape[1])
    real = (torch.arange(len(table)) > 0)[:, None]
    with progress("Learning word scores", settings.steps, "step") as bar:
        for step in range(settings.steps):
            rows = torch.randperm(len(lengths))[:size]
            scores = (table + corpus.vectors @ mapping) * real
            # The attacker's budget grows from nothing, or the only safe answer at first would be silence.
            limits = (corpus.limits[rows] * min(1, 3 * (step + 1) / settings.steps)).ceil().long()
            loss = _loss(scores, bias, corpus, rows, limits, settings)
            optimizer.zero_grad()
            (loss + settings.sparsity * table.square().sum() / len(lengths)).backward()
            optimizer.step()
            schedule.step()
            bar.update()
    return ((table + corpus.vectors @ mapping) * real).detach(), bias.detach()


def _loss(
    scores: Tensor, bias: Tensor, corpus: Corpus, rows: Tensor, limits: Tensor, settings: WorstCaseSettings
) -> Tensor:
    words, labels = corpus.words[rows], corpus.labels[rows]
    classes, scale = len(bias), length_scale((words > 0).sum(1, keepdim=True))
    # Each distinct (word, true class) once.
    pairs, places = (words * classes + labels[:, None]).unique(return_inverse=True)
    word, label = pairs // classes, pairs % classes
    # gaps[w * classes + y, c]: how much word w favours class y over class c.
    gaps = (scores[:, :, None] - scores[:, None, :]).flatten(0, 1)
    clean = functional.embedding(places, gaps.index_select(0, pairs))
    offset, rivals = bias[labels, None] - bias, 1 - functional.one_hot(labels, classes)
    loss = settings.clean_weight * functional.cross_entropy(-(clean.sum(1) * scale + offset), labels)
    for weight, options in zip((settings.certified_weight, settings.wide_weight), corpus.options, strict=True):
        choices = options[word] * classes + label[:, None]
        worst = gaps.gather(0, choices.gather(1, functional.embedding(choices, gaps.detach()).min(1).indices))
        margins = worst_margins(clean, functional.embedding(places, worst), limits) * scale + offset
        loss = loss + weight * functional.cross_entropy(settings.margin * rivals - margins, labels)
    return loss
