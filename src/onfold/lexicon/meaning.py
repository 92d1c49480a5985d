"""Swaps that plainly change what a text says."""

from onfold.lexicon import wordnet

_NEGATIONS = frozenset(
    """no not nor never none nothing nobody nowhere neither without cannot hardly barely scarcely non nope nah
    dont doesnt didnt isnt wasnt cant wont""".split()  # noqa: SIM905
)
_NEGATING_PREFIXES = ("un", "in", "im", "il", "ir", "dis", "non", "non-", "anti", "anti-", "mis")


def is_negation(word: str) -> bool:
    return word in _NEGATIONS or word.endswith(("n't", "n’t"))


def meaning_change(word: str, replacement: str) -> str | None:
    """Say "negation" or "antonym" if the swap is one."""
    word, replacement = word.lower(), replacement.lower()
    if is_negation(word) != is_negation(replacement):
        return "negation"
    short, long = sorted((word, replacement), key=len)
    prefixed = len(short) > 3 and long.endswith(short) and long.removesuffix(short) in _NEGATING_PREFIXES
    if wordnet.are_opposites(word, replacement) or (prefixed and replacement not in wordnet.all_synonyms(word)):
        return "antonym"
    return None
