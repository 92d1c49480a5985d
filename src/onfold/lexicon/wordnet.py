"""Synonyms, opposites and parts of speech from the shipped WordNet table. Every function takes lower case."""

import gzip
import json
from collections import defaultdict
from dataclasses import dataclass
from functools import cache, lru_cache
from importlib.resources import files

import lemminflect

from onfold.lexicon.words import is_word

# The rules of detachment in morphy(7).
_ENDINGS = {
    "n": ("s:", "ses:s", "ves:f", "xes:x", "zes:z", "ches:ch", "shes:sh", "men:man", "ies:y"),
    "v": ("s:", "ies:y", "es:e", "es:", "ed:e", "ed:", "ing:e", "ing:"),
    "a": ("er:", "est:", "er:e", "est:e"),
    "r": (),
}
_UNIVERSAL_TAGS = {"n": "NOUN", "v": "VERB", "a": "ADJ", "r": "ADV"}
_remember = lru_cache(maxsize=1 << 17)


@dataclass(frozen=True)
class _Table:
    synsets: dict[str, dict[str, list[str]]]
    opposites: dict[str, list[str]]
    exceptions: dict[str, dict[str, list[str]]]


@cache
def _table() -> _Table:
    stored = json.loads(gzip.decompress((files("onfold.lexicon") / "wordnet.json.gz").read_bytes()))
    synsets: dict[str, dict[str, list[str]]] = {part: defaultdict(list) for part in _ENDINGS}
    for part, groups in stored["synsets"].items():
        for group in groups:
            for word in group.lower().split():
                synsets[part][word].append(group)
    opposites = defaultdict(list)
    for pair in stored["opposites"]:
        for side, other in (pair, pair[::-1]):
            for word in side.split():
                opposites[word].append(other)
    return _Table(synsets, opposites, stored["exceptions"])


@_remember
def lemmas(word: str) -> tuple[tuple[str, str], ...]:
    """(part of speech, base form) for each way to read the word."""
    table, found = _table(), []
    for part, rules in _ENDINGS.items():
        endings = (rule.split(":") for rule in rules)
        regular = [word.removesuffix(old) + new for old, new in endings if word.endswith(old)]
        forms = [word, *table.exceptions[part].get(word, regular)]
        found += [(part, form) for form in forms if form in table.synsets[part]]
    return tuple(dict.fromkeys(found))


def all_lemmas() -> set[str]:
    return {lemma for by_lemma in _table().synsets.values() for lemma in by_lemma if is_word(lemma)}


def parts_of_speech(word: str) -> set[str]:
    return {part for part, _ in lemmas(word)}


@_remember
def synonyms(word: str) -> tuple[str, ...]:
    """Every one-word lemma that shares a sense with the word, uninflected, as PWWS takes them."""
    found = (other for part, lemma in lemmas(word) for other in _synset_mates(part, lemma))
    return tuple(dict.fromkeys(other for other in found if other.lower() != word and is_word(other)))


@_remember
def inflected_synonyms(word: str) -> tuple[str, ...]:
    """The synonyms in the word's own inflection: "films" gives "movies"."""
    found: list[str] = []
    for part, lemma in lemmas(word):
        mates = [mate.lower() for mate in _synset_mates(part, lemma)]
        if lemma == word:
            found += mates
            continue
        tags = [tag for tag, forms in _inflections(lemma, part).items() if word in forms]
        found += [form for mate in mates for tag in tags for form in _inflections(mate, part).get(tag, ())[:1]]
    return tuple(dict.fromkeys(other for other in found if other != word and is_word(other)))


def all_synonyms(word: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys((*inflected_synonyms(word), *map(str.lower, synonyms(word)))))


def are_opposites(word: str, other: str) -> bool:
    """Antonyms, direct or through similar adjectives, unless the two also share a sense."""
    opposed = _opposites(word)
    return any(lemma in opposed for _, lemma in lemmas(other)) and other not in all_synonyms(word)


@lru_cache(maxsize=4096)
def _opposites(word: str) -> frozenset[str]:
    groups = (group for _, lemma in lemmas(word) for group in _table().opposites.get(lemma, ()))
    return frozenset(other for group in groups for other in group.split())


def _synset_mates(part: str, lemma: str) -> list[str]:
    return [word for group in _table().synsets[part][lemma] for word in group.split()]


@_remember
def _inflections(lemma: str, part: str) -> dict[str, tuple[str, ...]]:
    return lemminflect.getAllInflections(lemma, _UNIVERSAL_TAGS[part])
