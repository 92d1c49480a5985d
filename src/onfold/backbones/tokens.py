"""Texts as tokens, in batches of similar length."""

import copy
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, groupby
from typing import Any, NamedTuple

import torch
from torch import Tensor

from onfold.core.texts import Text


class Tokens(NamedTuple):
    ids: tuple[int, ...]
    types: tuple[int, ...] = ()
    # For each token its field of the pair (None for a special token) and its characters. Filled on request.
    spans: tuple[tuple[int | None, int, int], ...] = ()


class Tokenizer:
    """A private, locked copy: a Hugging Face tokenizer changes its own state on every call."""

    def __init__(self, tokenizer: Any, limit: int) -> None:
        self.limit = limit
        self.has_spans: bool = tokenizer.is_fast
        self.pad_id: int = tokenizer.pad_token_id or 0
        self._tokenizer = copy.deepcopy(tokenizer)
        self._lock = threading.Lock()

    def __call__(self, texts: Sequence[Text], spans: bool = False) -> list[Tokens]:
        tokens: list[Tokens] = []
        for _, run in groupby(texts, type):
            with self._lock:
                encoded = self._tokenizer(
                    list(run),
                    truncation=True,
                    max_length=self.limit,
                    return_attention_mask=False,
                    return_offsets_mapping=spans,
                )
            types = encoded.get("token_type_ids")
            for row, ids in enumerate(encoded["input_ids"]):
                places = zip(encoded.sequence_ids(row), encoded["offset_mapping"][row], strict=True) if spans else ()
                found = Tokens(tuple(ids), tuple(types[row]) if types else (), tuple((f, *at) for f, at in places))
                # A decoder adds no special tokens, so an empty text would have nothing to read.
                filler = self._tokenizer.eos_token_id or self.pad_id if not ids else 0
                tokens.append(found if ids else Tokens((filler,), (0,) if types else (), ((None, 0, 0),) * spans))
        return tokens

    def room(self, field_count: int) -> int:
        """How many tokens of text fit beside the special ones."""
        with self._lock:
            return self.limit - self._tokenizer.num_special_tokens_to_add(pair=field_count == 2)

    def token_starts(self, text: str) -> list[int]:
        """The first character of every token, however long the text."""
        with self._lock:
            encoded = self._tokenizer(text, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
        return [start for start, _ in encoded["offset_mapping"]]

    def pieces(self, words: Sequence[str]) -> list[list[int]]:
        """The token ids of each word as it would appear after a space."""
        with self._lock:
            encoded = self._tokenizer([f" {word}" for word in words], add_special_tokens=False, verbose=False)
        return encoded["input_ids"]


@dataclass(frozen=True)
class Batch:
    """Texts laid end to end, without padding. `rows` are their places in the caller's list."""

    rows: list[int]
    tokens: list[Tokens]
    device: torch.device

    @cached_property
    def lengths(self) -> list[int]:
        return [len(tokens.ids) for tokens in self.tokens]

    @cached_property
    def ids(self) -> Tensor:
        return self._tensor(list(chain.from_iterable(tokens.ids for tokens in self.tokens)))

    @cached_property
    def types(self) -> Tensor | None:
        if not self.tokens[0].types:
            return None
        return self._tensor(list(chain.from_iterable(tokens.types for tokens in self.tokens)))

    @cached_property
    def sizes(self) -> Tensor:
        return self._tensor(self.lengths)

    @cached_property
    def starts(self) -> Tensor:
        return self.sizes.cumsum(0) - self.sizes

    @cached_property
    def owners(self) -> Tensor:
        """For each token, the number of its text in the batch."""
        return torch.repeat_interleave(self.sizes)

    @cached_property
    def positions(self) -> Tensor:
        return torch.arange(len(self.ids), device=self.device) - self.starts[self.owners]

    def mask(self, left: bool = False) -> Tensor:
        """(texts, longest): where the real tokens lie once padded."""
        mask = torch.arange(max(self.lengths), device=self.device) < self.sizes[:, None]
        return mask.flip(1) if left else mask

    def pad(self, values: Tensor, filler: float, left: bool = False) -> Tensor:
        mask = self.mask(left)
        return values.new_full(mask.shape, filler).masked_scatter(mask, values)

    def mean(self, states: Tensor) -> Tensor:
        return torch.stack([text.mean(0) for text in states.split(self.lengths)])

    def norms(self, values: Tensor) -> Tensor:
        """(tokens, 1): for each token, the Frobenius norm of its whole text's `values`."""
        return torch.stack([text.norm() for text in values.split(self.lengths)])[self.owners, None]

    def model_inputs(self, pad_id: int, left: bool = False) -> dict[str, Tensor]:
        inputs = {"input_ids": self.pad(self.ids, pad_id, left), "attention_mask": self.mask(left).long()}
        if self.types is not None:
            inputs["token_type_ids"] = self.pad(self.types, 0, left)
        return inputs

    def _tensor(self, values: list[int]) -> Tensor:
        return torch.tensor(values, device=self.device)


def batches(tokens: Sequence[Tokens], device: torch.device, equal_lengths: bool = False) -> Iterator[Batch]:
    # On a CPU, batches that fit in the cache are the fastest.
    budget = 1024 if device.type == "cpu" else 16384
    rows: list[int] = []
    for row in sorted(range(len(tokens)), key=lambda row: len(tokens[row].ids)):
        length = len(tokens[row].ids)
        if rows and ((len(rows) + 1) * length > budget or (equal_lengths and length > len(tokens[rows[0]].ids))):
            yield Batch(rows, [tokens[i] for i in rows], device)
            rows = []
        rows.append(row)
    if rows:
        yield Batch(rows, [tokens[i] for i in rows], device)


def shuffled_by_length(tokens: list[Tokens], size: int) -> list[list[int]]:
    """Batches in random order, each of texts about equally long, so that little is padding."""
    lengths = torch.tensor([len(text.ids) for text in tokens]) * (1 + 0.1 * torch.rand(len(tokens)))
    groups = lengths.argsort().split(size)
    return [groups[index].tolist() for index in torch.randperm(len(groups))]
