"""Moves words that training text hardly has back to the common words that they would replace."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import regex

from onfold.core.settings import Positive, Weight, Whole
from onfold.defenses.base import DEFENSES, Material, Rewrite, Rewriter
from onfold.lexicon.meaning import meaning_change
from onfold.lexicon.words import STOP_WORDS, UNIT, match_case


@dataclass(frozen=True, kw_only=True)
class ProjectionSettings:
    # A word seen more often than this is left alone.
    rare_count: Whole = 1
    # Its replacement must be this many times commoner.
    commoner: Positive = 5.0
    # The least cosine between the two in the model's own word embeddings.
    closeness: Weight = 0.2


@DEFENSES.register("word-projection")
class WordProjection(Rewriter):
    Settings = ProjectionSettings

    def __init__(self, settings: ProjectionSettings, targets: dict[str, str]) -> None:
        super().__init__(settings, targets=targets)
        self._targets = targets

    @classmethod
    def fit(cls, material: Material, settings: ProjectionSettings) -> Self:
        counts = material.word_counts
        origins = defaultdict(list)
        for word, count in counts.items():
            if count > settings.rare_count and word not in STOP_WORDS:
                for rare in material.synonyms(word):
                    is_rare = counts[rare] <= settings.rare_count and count >= settings.commoner * (counts[rare] + 1)
                    if is_rare and rare not in STOP_WORDS and not meaning_change(rare, word):
                        origins[rare].append(word)
        if not origins:
            return cls(settings, {})
        words = list(dict.fromkeys([*origins, *counts]))
        unit = dict(zip(words, material.backbone.word_directions(words).cpu().numpy(), strict=True))
        targets = {}
        for rare, options in origins.items():
            # An attacker starts from a common word, and is likelier to pick any one synonym if it has few.
            scores = {
                word: math.log(counts[word] / len(material.synonyms(word))) + 8 * cosine
                for word in options
                if (cosine := float(unit[rare] @ unit[word])) >= settings.closeness
            }
            if scores:
                targets[rare] = max(scores, key=scores.__getitem__)
        return cls(settings, targets)

    def works_word_by_word(self, text: str, units: Sequence[regex.Match[str]], shortest: Sequence[int]) -> bool:
        return True

    def rewrite(self, text: str) -> Rewrite:
        def project(match: regex.Match[str]) -> str:
            target = self._targets.get(match[0].lower())
            return match_case(target, match[0]) if target else match[0]

        projected = UNIT.sub(project, text)
        return Rewrite(projected, ("rare words",) if projected != text else ())
