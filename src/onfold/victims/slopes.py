"""First-order estimates of what word swaps do to a guard's scores."""

from collections.abc import Sequence
from functools import lru_cache, partial
from weakref import WeakKeyDictionary

import numpy as np
import torch

from onfold.attacks.space import Space
from onfold.attacks.victim import Question
from onfold.backbones.word_gradients import sum_by_span
from onfold.core.texts import fields
from onfold.defenses.windows import window_of
from onfold.geometry.worst_case import length_scale
from onfold.guard.guard import Guard
from onfold.guard.rewriting import rewrite_word
from onfold.lexicon.words import UNIT, shifted


class SwapEstimator:
    """Words are taken as the guard's rewriters would leave them, and every window counts."""

    def __init__(self, guard: Guard) -> None:
        self._guard = guard
        self._clean = lru_cache(maxsize=1 << 17)(partial(rewrite_word, guard.rewriters))
        self._move_vectors: WeakKeyDictionary[Space, torch.Tensor] = WeakKeyDictionary()
        self._move_scores: WeakKeyDictionary[Space, np.ndarray] = WeakKeyDictionary()

    def on_encoder(self, questions: Sequence[Question]) -> list[np.ndarray]:
        encoder, windows = self._guard.encoder, self._guard.windows
        current = [self._current_words(question) for question in questions]
        texts = [q.space.render(dict(enumerate(words))) for q, words in zip(questions, current, strict=True)]
        cuts = [windows.cuts(t, encoder.tokenize) if windows else [(slice(0, None),) * len(fields(t))] for t in texts]
        pieces = [window_of(text, cut) for text, of_text in zip(texts, cuts, strict=True) for cut in of_text]
        weights = [q.direction / len(of_text) for q, of_text in zip(questions, cuts, strict=True) for _ in of_text]
        slopes = iter(encoder.slopes(pieces, torch.tensor(np.array(weights))))
        estimates = []
        for question, words, of_text in zip(questions, current, cuts, strict=True):
            space, moves = question.space, question.request.moves
            spans, sites = shifted(space.spans(dict(enumerate(words)))), [site for site, _ in moves]
            parts = [sum_by_span(*next(slopes), spans, space.field, cut[space.field].start) for cut in of_text]
            if space not in self._move_vectors:
                self._move_vectors[space] = encoder.word_vectors([self._clean(option) for _, option in moves])
            steps = self._move_vectors[space] - encoder.word_vectors(words)[sites]
            estimates.append((torch.stack(parts).sum(0)[sites] * steps).sum(1).cpu().numpy())
        return estimates

    def on_words(self, question: Question) -> np.ndarray:
        """Exact, since the word-level model is a sum."""
        space, moves = question.space, question.request.moves
        if space not in self._move_scores:
            self._move_scores[space] = self._word_scores([self._clean(option) for _, option in moves])
        steps = self._move_scores[space] - self._word_scores(self._current_words(question))[[site for site, _ in moves]]
        return steps @ question.direction * length_scale(len(space.words))

    def _word_scores(self, words: list[str]) -> np.ndarray:
        model = self._guard.word_model
        assert model is not None
        return np.array([model.unit_scores(UNIT.findall(word)).sum(0) for word in words])

    def _current_words(self, question: Question) -> list[str]:
        edits = question.request.edits
        return [self._clean(edits.get(site, word.text)) for site, word in enumerate(question.space.sites)]
