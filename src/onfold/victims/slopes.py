"""First-order estimates of what a word swap does to an encoder's margin."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from weakref import WeakKeyDictionary

import numpy as np
import torch

from onfold.attacks.space import Space
from onfold.attacks.victim import Question
from onfold.backbones.backbone import Backbone, Slopes
from onfold.lexicon.words import Span, shifted


class SwapEstimator:
    """`clean` is what the guard does to a word before the encoder sees it."""

    def __init__(self, backbone: Backbone, clean: Callable[[str], str] = str) -> None:
        self._backbone = backbone
        self._clean = clean
        self._move_vectors: WeakKeyDictionary[Space, torch.Tensor] = WeakKeyDictionary()

    def __call__(self, questions: Sequence[Question]) -> Sequence[np.ndarray | None]:
        if not questions or not self._backbone.tokenize.has_spans:
            return [None] * len(questions)
        current = [
            {site: self._clean(q.request.edits.get(site, word.text)) for site, word in enumerate(q.space.sites)}
            for q in questions
        ]
        texts = [question.space.render(words) for question, words in zip(questions, current, strict=True)]
        slopes = self._backbone.slopes(texts, torch.tensor(np.array([q.direction for q in questions])))
        return list(map(self._estimate, questions, current, slopes))

    def _estimate(self, question: Question, words: dict[int, str], slopes: Slopes) -> np.ndarray:
        space, moves = question.space, question.request.moves
        if space not in self._move_vectors:
            self._move_vectors[space] = self._backbone.word_vectors([self._clean(option) for _, option in moves])
        gradients = _sum_by_span(slopes, shifted(space.spans(words)), space.field)
        sites = [site for site, _ in moves]
        steps = self._move_vectors[space] - self._backbone.word_vectors(list(words.values()))[sites]
        return (gradients[sites] * steps).sum(1).cpu().numpy()


def _sum_by_span(slopes: Slopes, spans: list[Span], field: int) -> torch.Tensor:
    starts = [span.start for span in spans]
    owners = []
    for token_field, _, end in slopes.tokens.spans:
        site = bisect_right(starts, end - 1) - 1
        owners.append(site if token_field == field and site >= 0 and end <= spans[site].end else len(spans))
    totals = slopes.gradients.new_zeros(len(spans) + 1, slopes.gradients.shape[1])
    return totals.index_add(0, torch.tensor(owners, device=totals.device), slopes.gradients)[:-1]
