"""Proof that no swap within the word-level model's lexicon can change a whole guard's answer."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import regex
import torch

from onfold.defenses.base import Rewriter
from onfold.defenses.word_model import WordModel
from onfold.geometry.worst_case import length_scale, worst_margins
from onfold.guard.rewriting import rewrite_word
from onfold.lexicon.words import STOP_WORDS, UNIT, Span, apply_edits, change_limit, find_words, match_case

_ROUNDING = 1e-6


class _Variants(NamedTuple):
    # (variants, classes), the unit as it stands first.
    scores: np.ndarray
    shortest: int
    shortest_rewritten: int


class Certifier:
    """The word-level model reads rewritten units, so each swap is scored as the rewriters would leave it.

    Windows, adapters and purifiers act only on the encoder's voice, which is bounded whatever it says.
    """

    def __init__(self, model: WordModel, rewriters: Sequence[Rewriter]) -> None:
        self._model = model
        self._rewriters = rewriters
        self._variants = lru_cache(maxsize=1 << 16)(self._find_variants)
        self._cased_swaps = lru_cache(maxsize=1 << 16)(self._find_cased_swaps)

    def certifies(self, text: str) -> bool:
        words = find_words(text)
        return self.withstands(
            text, {word.text: self._cased_swaps(word.text) for word in words}, change_limit(len(words))
        )

    def withstands(self, text: str, swaps: Mapping[str, tuple[str, ...]], limit: int) -> bool:
        """Whether the answer stands when up to `limit` words are replaced by any of their `swaps`."""
        units = list(UNIT.finditer(text))
        sites = ([(word, swaps[word.text]) for word in find_words(u[0]) if swaps.get(word.text)] for u in units)
        found = [self._variants(unit[0], tuple(of_unit)) for unit, of_unit in zip(units, sites, strict=True)]
        variants = [entry for entry in found if entry]
        if not units or len(variants) < len(units):
            return False
        shortest = [min(entry.shortest, entry.shortest_rewritten) for entry in variants]
        if not all(rewriter.works_word_by_word(text, units, shortest) for rewriter in self._rewriters):
            return False
        logits = self._model.total(np.array([entry.scores[0] for entry in variants]))
        label = logits.argmax()
        gaps = [entry.scores[:, [label]] - entry.scores for entry in variants]
        clean, worst = (torch.tensor(np.array([[pick(gap) for gap in gaps]])) for pick in (_first, _least))
        lost = clean.sum(1) - worst_margins(clean, worst, torch.tensor([limit]))
        margins = logits[label] - logits - lost[0].numpy() * length_scale(len(units))
        return bool(np.delete(margins, label).min() > float(self._model.bound) + _ROUNDING)

    def covers(self, text: str, edits: Sequence[Span]) -> bool:
        """Whether an attack lies within the certificate's scope."""
        words = {(word.start, word.end): word.text for word in find_words(text)}
        return len(edits) <= change_limit(len(words)) and all(
            new.lower() in self._swaps(words.get((start, end), "")) for start, end, new in edits
        )

    def _swaps(self, word: str) -> Sequence[str]:
        return () if word.lower() in STOP_WORDS else self._model.synonyms(word.lower())

    def _find_cased_swaps(self, word: str) -> tuple[str, ...]:
        return tuple(match_case(new, word) for new in self._swaps(word))

    def _find_variants(self, unit: str, sites: tuple[tuple[Span, tuple[str, ...]], ...]) -> _Variants | None:
        """None for a unit, such as an e-mail address, in which several words could be swapped."""
        if len(sites) > 1:
            return None
        swaps = (word._replace(text=new) for word, options in sites for new in options)
        variants = [unit, *(apply_edits(unit, [swap]) for swap in swaps)]
        rewritten = [rewrite_word(self._rewriters, variant) for variant in variants]
        # A swap into another script would change how the text's other words are repaired.
        if not all(map(UNIT.fullmatch, variants + rewritten)) or regex.search(r"[^\P{L}\p{Latin}]", "".join(variants)):
            return None
        return _Variants(self._model.unit_scores(rewritten), min(map(len, variants)), min(map(len, rewritten)))


def _first(gaps: np.ndarray) -> np.ndarray:
    return gaps[0]


def _least(gaps: np.ndarray) -> np.ndarray:
    return gaps.min(0)
