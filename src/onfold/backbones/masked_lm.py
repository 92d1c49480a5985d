"""Words that a masked language model would put in a text's places."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import torch
import transformers
from torch import Tensor

from onfold.backbones.loading import load_pretrained, load_tokenizer, token_limit
from onfold.backbones.tokens import Batch, Tokenizer
from onfold.core.errors import ModelError
from onfold.lexicon.words import Span, is_word

_CONTEXT_CHARACTERS = 160


class MaskedLanguageModel:
    """Whole words that fit a place in a text."""

    def __init__(self, source: str, device: torch.device) -> None:
        self._model = load_pretrained(transformers.AutoModelForMaskedLM, source, dtype=torch.float32).to(device)
        tokenizer = load_tokenizer(source)
        if tokenizer.mask_token is None:
            raise ModelError(f"{source} has no mask token. Set --masked-lm to a masked language model.")
        self._mask: str = tokenizer.mask_token
        self._tokenize = Tokenizer(tokenizer, token_limit(self._model, tokenizer))
        self._words = [word.strip() for word in tokenizer.batch_decode([[index] for index in range(len(tokenizer))])]
        pieces = self._tokenize.pieces(self._words)
        whole = [index for index, word in enumerate(self._words) if pieces[index] == [index] and is_word(word)]
        self._whole_words = torch.tensor(whole, device=device)
        self._predict = lru_cache(maxsize=256)(self._predict_words)

    def unmasked(self, text: str, words: Sequence[Span], word: Span, count: int) -> list[str]:
        """Predictions at the word's first piece, with the word left in place. One pass serves all `words`."""
        return self._predict(text, tuple(other.start for other in words), count)[word.start]

    def masked(self, text: str, word: Span, count: int) -> list[str]:
        before = text[max(0, word.start - _CONTEXT_CHARACTERS) : word.start]
        after = text[word.end : word.end + _CONTEXT_CHARACTERS]
        return self._predict(before + self._mask + after, (len(before),), count)[len(before)]

    @torch.no_grad()
    def _predict_words(self, text: str, starts: tuple[int, ...], count: int) -> dict[int, list[str]]:
        (tokens,) = self._tokenize([text], spans=True)
        token_at = {at: index for index, (_, start, end) in enumerate(tokens.spans) for at in range(start, end)}
        seen = [start for start in starts if start in token_at]

        def keep_asked(_module: Any, inputs: tuple[Tensor]) -> Tensor:
            return inputs[0][:, [token_at[start] for start in seen]]

        # The map onto the vocabulary costs half as much as the encoder, so it is applied only where needed.
        with self._model.get_output_embeddings().register_forward_pre_hook(keep_asked):
            logits = self._model(**Batch([0], [tokens], self._model.device).model_inputs(0)).logits[0]
        best = logits[:, self._whole_words].topk(min(count, len(self._whole_words))).indices
        ranked = dict(zip(seen, self._whole_words[best].tolist(), strict=True))
        return {start: [self._words[index] for index in ranked.get(start, ())] for start in starts}
