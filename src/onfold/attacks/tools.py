"""The word sources and helper models that attacks draw on. Each is loaded on first use."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any

import torch
import transformers
from torch import Tensor

from onfold.backbones import packed
from onfold.backbones.devices import resolve_device
from onfold.backbones.loading import load_pretrained, load_tokenizer, token_limit
from onfold.backbones.masked_lm import MaskedLanguageModel
from onfold.backbones.tokens import Batch, Tokenizer, batches
from onfold.core.settings import MASKED_LM, SIMILARITY_MODEL
from onfold.lexicon.neighbours import Neighbours, read_neighbours

_KNOWN_TEXTS = 50_000


class SentenceSimilarity:
    """The cosine between mean-pooled token states."""

    def __init__(self, source: str, device: torch.device) -> None:
        self._model = load_pretrained(transformers.AutoModel, source, dtype=torch.float32).to(device)
        tokenizer = load_tokenizer(source)
        self._tokenize = Tokenizer(tokenizer, token_limit(self._model, tokenizer))
        self._packed = packed.PackedEncoder(self._model) if packed.supports(self._model) else None
        # A guard and its undefended model are attacked with many of the same texts.
        self._known: dict[str, Tensor] = {}

    def __call__(self, original: str, others: Sequence[str]) -> list[float]:
        known = self._known = self._known if len(self._known) < _KNOWN_TEXTS else {}
        new = [text for text in dict.fromkeys([original, *others]) if text not in known]
        known.update(zip(new, self._embed(new), strict=True))
        return [float(known[other] @ known[original]) for other in others]

    @torch.no_grad()
    def _embed(self, texts: Sequence[str]) -> Tensor:
        vectors = torch.empty(len(texts), self._model.config.hidden_size, device=self._model.device)
        for batch in batches(self._tokenize(texts), self._model.device):
            vectors[batch.rows] = batch.mean(self._states(batch))
        return torch.nn.functional.normalize(vectors)

    def _states(self, batch: Batch) -> Tensor:
        if self._packed:
            return self._packed.states(batch)
        return self._model(**batch.model_inputs(self._tokenize.pad_id))[0][batch.mask()]


@dataclass
class Tools:
    lexicon: str | None = None
    masked_lm_source: str = MASKED_LM
    similarity_source: str = SIMILARITY_MODEL
    device: str = "cpu"

    @cached_property
    def neighbours(self) -> Neighbours | None:
        return read_neighbours(self.lexicon) if self.lexicon else None

    def portable(self) -> "Callable[[str], Tools]":
        """What makes these tools again on another machine, which may lack the lexicon's file."""
        neighbours, settings = self.neighbours, replace(self)

        def make(device: str) -> Tools:
            tools = replace(settings, device=str(resolve_device(device)))
            tools.neighbours = neighbours
            return tools

        return make

    @property
    def masked_lm(self) -> MaskedLanguageModel:
        return _load(MaskedLanguageModel, self.masked_lm_source, self.device)

    @property
    def similarity(self) -> SentenceSimilarity:
        return _load(SentenceSimilarity, self.similarity_source, self.device)


@lru_cache(maxsize=2)
def _load(kind: Any, source: str, device: str) -> Any:
    return kind(source, torch.device(device))
