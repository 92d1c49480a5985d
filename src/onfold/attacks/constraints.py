"""What an attacked text must keep of its original."""

from collections.abc import Sequence
from dataclasses import dataclass

from onfold.attacks.space import Edits, Space
from onfold.lexicon import wordnet

# TextFooler's bound on the Universal Sentence Encoder's cosine (angular similarity 0.84).
TEXTFOOLER_COSINE = 0.878
# The all-MiniLM-L6-v2 cosine that 90% of published TextFooler pairs pass: benchmarks/similarity.py.
MINILM_COSINE = 0.633


def same_part_of_speech(word: str, replacement: str) -> bool:
    """By dictionary, with nouns and verbs interchangeable as in TextFooler. An unknown word passes."""
    before, after = ({p.replace("v", "n") for p in wordnet.parts_of_speech(w.lower())} for w in (word, replacement))
    return not before or not after or bool(before & after)


@dataclass(frozen=True)
class Similar:
    """`published` is the recipe's bound on the Universal Sentence Encoder's cosine."""

    published: float = TEXTFOOLER_COSINE

    @property
    def cosine(self) -> float:
        return 1 - (1 - self.published) * (1 - MINILM_COSINE) / (1 - TEXTFOOLER_COSINE)

    def __call__(self, space: Space, candidates: Sequence[Edits]) -> list[bool]:
        if self.cosine <= -1:
            return [True] * len(candidates)
        cosines = space.tools.similarity(space.text, [space.edited(edits) for edits in candidates])
        return [cosine >= self.cosine for cosine in cosines]


@dataclass(frozen=True)
class FewTypos:
    """A bound on the edit distance, for replacements that are each one typo."""

    distance: int

    def __call__(self, space: Space, candidates: Sequence[Edits]) -> list[bool]:
        def cost(word: str, typo: str) -> int:
            return abs(len(word) - len(typo)) or sum(a != b for a, b in zip(word, typo, strict=True))

        totals = (sum(cost(space.sites[site].text, typo) for site, typo in edits.items()) for edits in candidates)
        return [total <= self.distance for total in totals]
