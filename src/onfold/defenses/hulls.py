"""The convex hull of a token's synonyms, in a model's word embeddings."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from onfold.defenses.base import Material
from onfold.lexicon.words import STOP_WORDS

NO_CORNER = -1


def token_synonyms(material: Material, count: int) -> dict[int, list[int]]:
    """For each token that is a whole word, up to `count` others."""
    ids = {word: token for word, token in material.backbone.whole_words().items() if word not in STOP_WORDS}
    found = {
        token: [ids[other] for other in material.close_synonyms(word) if other in ids] for word, token in ids.items()
    }
    return {token: others[:count] for token, others in found.items() if others}


def corner_table(corners: Mapping[int, Sequence[int]], vocabulary: int, width: int) -> Tensor:
    """(vocabulary, width): each token's `corners`, padded with `NO_CORNER`."""
    table = torch.full((vocabulary, width), NO_CORNER)
    for token, others in corners.items():
        table[token, : len(others)] = torch.tensor(others, dtype=torch.long)
    return table


def hull_weights(scores: Tensor, corners: Tensor) -> Tensor:
    """The softmax over the corners that exist."""
    return scores.masked_fill(corners == NO_CORNER, -torch.inf).softmax(1)


def move_within_hull(states: Tensor, weights: Tensor, corners: Tensor, table: Tensor) -> Tensor:
    """Replace each token, which is its first corner, by the weighted mean of its corners."""
    mean = functional.embedding_bag(corners.clamp(min=0), table, per_sample_weights=weights.to(table), mode="sum")
    return states + (mean - functional.embedding(corners[:, 0], table)).to(states)
