"""Random synonym swaps: what an attack looks like when nothing steers it."""

from collections.abc import Callable, Sequence
from random import Random

from onfold.lexicon.words import Span, content_words, match_case

Synonyms = Callable[[str], Sequence[str]]


def random_swaps(text: str, count: int, synonyms: Synonyms, rng: Random) -> list[Span]:
    """Edits for up to `count` words, in order."""
    words = [word for word in content_words(text) if synonyms(word.text.lower())]
    chosen = sorted(rng.sample(words, min(count, len(words))))
    return [word._replace(text=match_case(rng.choice(synonyms(word.text.lower())), word.text)) for word in chosen]
