"""Words as spans of a text, and edits by offset."""

import math
import unicodedata
from collections.abc import Iterable
from typing import NamedTuple

import regex

CHANGED_SHARE, CHANGED_SHARE_LONG, LONG_TEXT_WORDS = 0.3, 0.1, 100

WORD = regex.compile(r"[\p{L}\p{N}][\p{L}\p{N}\p{M}]*+(?:['’-][\p{L}\p{N}][\p{L}\p{N}\p{M}]*+)*+")

# A word with the symbols that stand in for letters, or a web address. Swapping words never moves its edges.
UNIT = regex.compile(rf"{WORD.pattern}://\S*+|(?<![@$!])[@$!]*+{WORD.pattern}(?:[@$!]++{WORD.pattern})*+[@$]*+")

# The words that TextAttack's recipes leave alone.
STOP_WORDS = frozenset(
    """a about above after again against ain all am an and any are aren aren't as at be because been before being
    below between both but by can couldn couldn't d did didn didn't do does doesn doesn't doing don don't down during
    each few for from further had hadn hadn't has hasn hasn't have haven haven't having he her here hers herself him
    himself his how i if in into is isn isn't it it's its itself just ll m ma me mightn mightn't more most mustn
    mustn't my myself needn needn't no nor not now o of off on once only or other our ours ourselves out over own re s
    same shan shan't she she's should should've shouldn shouldn't so some such t than that that'll the their theirs
    them themselves then there these they this those through to too under until up ve very was wasn wasn't we were
    weren weren't what when where which while who whom why will with won won't wouldn wouldn't y you you'd you'll
    you're you've your yours yourself yourselves""".split()  # noqa: SIM905
)


class Span(NamedTuple):
    """Characters `start` to `end` of a text, with the word that is there or is to go there."""

    start: int
    end: int
    text: str


def find_words(text: str) -> list[Span]:
    return [Span(match.start(), match.end(), match[0]) for match in WORD.finditer(text)]


def content_words(text: str) -> list[Span]:
    """The words that an attack may change."""
    return [word for word in find_words(text) if word.text.lower() not in STOP_WORDS]


def is_word(text: str) -> bool:
    return WORD.fullmatch(text) is not None


def apply_edits(text: str, edits: Iterable[Span]) -> str:
    """Replace spans, given in order, and keep everything else as it is."""
    parts: list[str] = []
    cursor = 0
    for start, end, replacement in edits:
        parts += text[cursor:start], replacement
        cursor = end
    return "".join(parts) + text[cursor:]


def shifted(edits: Iterable[Span]) -> list[Span]:
    """Where each replacement lies once the edits are applied."""
    spans, shift = [], 0
    for start, end, replacement in edits:
        spans.append(Span(start + shift, start + shift + len(replacement), replacement))
        shift += len(replacement) - (end - start)
    return spans


def word_key(word: str) -> str:
    """A word without its case and accents."""
    if word.isascii():
        return word.lower()
    return regex.sub(r"\p{Mn}", "", unicodedata.normalize("NFD", word.lower())).replace("’", "'")


def change_limit(words: int, share: float = CHANGED_SHARE, long_share: float = CHANGED_SHARE_LONG) -> int:
    """How many of a text's words an attacker may change, rounded up as in the papers' code."""
    return math.ceil(round(words * (long_share if words > LONG_TEXT_WORDS else share), 6))


def match_case(replacement: str, original: str) -> str:
    if original.isupper() and len(original) > 1:
        return replacement.upper()
    return replacement[:1].upper() + replacement[1:] if original[:1].isupper() else replacement
