"""A classifier as `head(encode(texts))`."""

import copy
import os
from collections import OrderedDict
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from onfold.backbones import loading, packed
from onfold.backbones.cut import Cut, Visit, reach
from onfold.backbones.devices import resolve_device
from onfold.backbones.tokens import Batch, Tokenizer, Tokens, batches
from onfold.core.errors import ModelError, SettingsError
from onfold.core.progress import progress
from onfold.core.texts import Text

_PROBES: tuple[Text, ...] = ("Yes.", "The parcel came two days late, and the box had been opened.")
_TEXTS_AT_ONCE = 2048
_FLOAT16_DEVICES = ("cuda",)
_HALF_PRECISION_ERROR = 0.05
HALF_PRECISION_PROBES = 64


class Tap(Protocol):
    """Looks at the token states after one block. Equal taps must give equal readings."""

    @property
    def layer(self) -> int: ...

    def read(self, states: Tensor, batch: Batch) -> Tensor:
        """(tokens, width) -> (texts, features)"""


# (token states, their batch) -> new token states
StateEdit = Callable[[Tensor, Batch], Tensor]


@dataclass(frozen=True)
class Encoded:
    """`embeddings` is what the head reads, `readings` is what the tap read, and `logits` is the head's answer."""

    texts: Sequence[Text]
    embeddings: Tensor
    readings: Tensor
    logits: Tensor

    def take(self, rows: Sequence[int]) -> "Encoded":
        at = list(rows)
        return Encoded([self.texts[row] for row in at], self.embeddings[at], self.readings[at], self.logits[at])


class Slopes(NamedTuple):
    """The gradient of a weighted sum of logits at each token's word embedding."""

    tokens: Tokens
    gradients: Tensor


@dataclass(frozen=True)
class Memory:
    """Embeddings and readings by their tokens. The oldest go first."""

    max_bytes: int = 1 << 30
    vectors: OrderedDict[tuple[Tokens, Tap | None], np.ndarray] = field(default_factory=OrderedDict)

    @cached_property
    def rounded(self) -> "Memory":
        """Those computed in half precision, which must never stand in for exact ones."""
        return Memory(self.max_bytes)


class Backbone:
    def __init__(self, model: Any, tokenizer: Any, source: str | None = None) -> None:
        self.model = model.eval()
        self.tokenizer = tokenizer
        self.source = source
        self.device: torch.device = model.device
        self.task = loading.task_of(model.config)
        self.tokenize = Tokenizer(tokenizer, loading.token_limit(model, tokenizer))
        self.memory: Memory | None = None
        self._autocast = False
        probes = self.tokenize(_PROBES)
        with torch.no_grad():
            self._cut = Cut(model, self.tokenize.pad_id, Batch([0], probes[:1], self.device))
            self._encoder = packed.PackedEncoder(model) if packed.supports(model) else self._cut
            self.width, self._equal_lengths = self._check_cut(probes)
        self.depth = self._cut.depth
        self.reads_last_token = self._cut.reads_last_token

    @classmethod
    def load(cls, model: Any, tokenizer: Any = None, device: str | None = None) -> "Backbone":
        """From a hub id, a folder, a model or a pipeline. A loaded model stays on its device unless one is given."""
        if isinstance(model, str | os.PathLike):
            place, source = resolve_device(device or "auto"), os.fspath(model)
            source = str(Path(source).resolve()) if Path(source).is_dir() else source
            classifier = loading.load_classifier(source).to(place)
            if tokenizer is None:
                return cls(classifier, loading.load_tokenizer(source), source)
            return cls(classifier, tokenizer)
        if hasattr(model, "model") and hasattr(model, "tokenizer"):
            model, tokenizer = model.model, model.tokenizer if tokenizer is None else tokenizer
        if not hasattr(model, "config"):
            raise ModelError(f"Expected a hub id, a folder, a model or a pipeline but got {type(model).__name__}.")
        if tokenizer is None and not model.name_or_path:
            raise ModelError("This model does not say where its tokenizer is. Pass tokenizer=.")
        tokenizer = loading.load_tokenizer(model.name_or_path) if tokenizer is None else tokenizer
        return cls(model.to(resolve_device(device)) if device else model, tokenizer)

    @cached_property
    def fingerprint(self) -> dict[str, str]:
        return loading.fingerprint(self.model, self.tokenizer)

    def remembering(self, memory: "Memory | None" = None) -> "Backbone":
        """A twin, for one thread, that caches embeddings. Attacks ask about the same texts again and again."""
        if self.memory is not None and memory is None:
            return self
        twin = self.forgetting()
        twin.memory = Memory() if memory is None else memory
        return twin

    def forgetting(self) -> "Backbone":
        twin = copy.copy(self)
        twin.memory = None
        return twin

    def in_half_precision(self, probes: Sequence[Text]) -> "Backbone":
        """A faster twin with a memory of its own, if there is one that answers the first `probes` alike."""
        if not probes:
            return self
        twin = self.remembering((self.memory or Memory()).rounded)
        if self.device.type in _FLOAT16_DEVICES:
            twin._autocast = True
        elif isinstance(self._encoder, packed.PackedEncoder) and self._encoder.in_bfloat16:
            twin._encoder = self._encoder.in_bfloat16
        else:
            return self
        first = probes[:HALF_PRECISION_PROBES]
        exact, rounded = (each.encode(first).logits.cpu().numpy() for each in (self, twin))
        agree = np.array_equal(self.task.decide(exact), self.task.decide(rounded))
        return twin if agree and np.allclose(rounded, exact, rtol=0, atol=_HALF_PRECISION_ERROR) else self

    def head(self, embeddings: Tensor) -> Tensor:
        return self._cut.head(embeddings)

    def resolve_layer(self, layer: int) -> int:
        """Blocks count from 1, or from the end if negative."""
        if not 0 < abs(layer) <= self.depth:
            raise SettingsError(f"Layer {layer} does not exist: this model has {self.depth} that can be read.")
        return layer if layer > 0 else self.depth + 1 + layer

    @torch.no_grad()
    def encode(self, texts: Sequence[Text], tap: Tap | None = None) -> Encoded:
        tokens = self.tokenize(texts)
        if not tokens:
            vectors = torch.empty(0, self.width, device=self.device)
        else:
            vectors = self._vectors(tokens, tap) if self.memory is None else self._recall(tokens, tap, self.memory)
        embeddings = vectors[:, : self.width]
        return Encoded(texts, embeddings, vectors[:, self.width :], self.head(embeddings))

    def encode_all(self, texts: Sequence[Text], tap: Tap | None = None) -> Encoded:
        """`encode` for a whole data set, with a progress bar."""
        parts = []
        with progress("Embedding", len(texts), "text") as bar:
            for start in range(0, len(texts), _TEXTS_AT_ONCE):
                parts.append(self.encode(texts[start : start + _TEXTS_AT_ONCE], tap))
                bar.update(len(parts[-1].texts))
        columns = zip(*((part.embeddings, part.readings, part.logits) for part in parts), strict=True)
        return Encoded(texts, *map(torch.cat, columns))

    @torch.no_grad()
    def embed_rewritten(self, texts: Sequence[Text], layer: int, rewrite: StateEdit) -> Tensor:
        """The embeddings that come out when the states after one block are rewritten."""

        def embed(batch: Batch) -> Tensor:
            return self._encoder.embed(batch, Visit(layer, lambda states: rewrite(states, batch)))

        return self._in_batches(self.tokenize(texts), embed)

    def token_states(self, texts: Sequence[Text], layer: int) -> list[tuple[Tokens, Tensor]]:
        """Each text's tokens, with their spans, and their states after one block."""
        found: dict[int, tuple[Tokens, Tensor]] = {}
        for batch in batches(self.tokenize(texts, spans=True), self.device, self._equal_lengths):
            with torch.no_grad():
                states = reach(partial(self._encoder.embed, batch), layer)
            found.update(zip(batch.rows, zip(batch.tokens, states.split(batch.lengths), strict=True), strict=True))
        return [found[row] for row in range(len(texts))]

    @torch.enable_grad()
    def slopes(self, texts: Sequence[Text], weights: Tensor) -> list[Slopes]:
        """`weights` is (texts, labels)."""
        found: dict[int, Slopes] = {}
        inputs: list[Tensor] = []

        def watch(states: Tensor) -> Tensor:
            inputs.append(states.detach().requires_grad_())
            return inputs[-1]

        for batch in batches(self.tokenize(texts, spans=True), self.device, self._equal_lengths):
            logits = self.head(self._encoder.embed(batch, Visit(0, watch)))
            (gradient,) = torch.autograd.grad((logits * weights[batch.rows].to(logits)).sum(), inputs.pop())
            found.update(zip(batch.rows, map(Slopes, batch.tokens, gradient.split(batch.lengths)), strict=True))
        return [found[row] for row in range(len(texts))]

    @torch.no_grad()
    def word_vectors(self, words: Sequence[str]) -> Tensor:
        """The mean input embedding of each word's tokens."""
        pieces = self.tokenize.pieces(words)
        ids = torch.tensor([piece for word in pieces for piece in word], dtype=torch.long, device=self.device)
        offsets = torch.tensor([0, *map(len, pieces[:-1])], device=self.device).cumsum(0)
        return torch.nn.functional.embedding_bag(ids, self.model.get_input_embeddings().weight, offsets).float()

    def whole_words(self) -> dict[str, int]:
        """The lower-case words that are one token each, with that token."""
        words = sorted({token.lstrip("Ġ▁").lower() for token in self.tokenizer.get_vocab()})
        pieces = zip(words, self.tokenize.pieces(words), strict=True)
        return {word: ids[0] for word, ids in pieces if len(ids) == 1 and ids[0] != self.tokenizer.unk_token_id}

    def word_directions(self, words: Sequence[str]) -> Tensor:
        """`word_vectors` less their mean, at unit length, so that a product of two is their cosine."""
        vectors = self.word_vectors(words)
        return torch.nn.functional.normalize(vectors - vectors.mean(0))

    def _in_batches(self, tokens: Sequence[Tokens], compute: Callable[[Batch], Tensor]) -> Tensor:
        rows, parts = [], []
        for batch in batches(tokens, self.device, self._equal_lengths):
            rows += batch.rows
            with torch.autocast(self.device.type, torch.float16) if self._autocast else nullcontext():
                parts.append(compute(batch).float())
        return torch.cat(parts)[torch.tensor(rows).argsort()]

    def _vectors(self, tokens: Sequence[Tokens], tap: Tap | None) -> Tensor:
        """Each text's embedding, followed by the tap's reading."""

        def compute(batch: Batch) -> Tensor:
            if tap is None:
                return self._encoder.embed(batch)
            readings = []

            def read(states: Tensor) -> Tensor:
                readings.append(tap.read(states, batch))
                return states

            return torch.cat([self._encoder.embed(batch, Visit(tap.layer, read)), *readings], 1)

        return self._in_batches(tokens, compute)

    def _recall(self, tokens: Sequence[Tokens], tap: Tap | None, store: Memory) -> Tensor:
        memory = store.vectors
        if new := list(dict.fromkeys(text for text in tokens if (text, tap) not in memory)):
            for text, row in zip(new, self._vectors(new, tap).cpu().numpy(), strict=True):
                memory[text, tap] = row.copy()
                memory.setdefault((text, None), memory[text, tap][: self.width])
        vectors = np.stack([memory[text, tap] for text in tokens])
        entry_bytes = vectors[0].nbytes + 48 * max(len(text.ids) for text in tokens)
        while len(memory) * entry_bytes > store.max_bytes:
            memory.popitem(last=False)
        return torch.from_numpy(vectors).to(self.device)

    def _check_cut(self, probes: list[Tokens]) -> tuple[int, bool]:
        """The width, and whether padding changes this model's answers."""
        alone = [Batch([0], [probe], self.device) for probe in probes]
        expected = torch.cat([self.model(**batch.model_inputs(self.tokenize.pad_id))[0] for batch in alone]).float()
        tolerance = 1e-3 if self.model.dtype == torch.float32 else 1e-1
        for equal_lengths, trial in ((False, [Batch([0, 1], probes, self.device)]), (True, alone)):
            embeddings = torch.cat([self._encoder.embed(batch) for batch in trial])
            if torch.allclose(self.head(embeddings), expected, tolerance, tolerance):
                return embeddings.shape[1], equal_lengths
        raise ModelError(
            f"Cannot split {type(self.model).__name__} into an encoder and a head that reproduce its logits. "
            "You can still audit it as a function from texts to scores."
        )
