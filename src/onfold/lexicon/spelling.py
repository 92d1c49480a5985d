"""The likeliest word behind a misspelt, disguised or spaced-out one."""

import math
import string
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from importlib.resources import files
from itertools import groupby, islice, product

import regex

from onfold.lexicon import wordnet
from onfold.lexicon.lookalikes import readings
from onfold.lexicon.words import word_key

MAX_WORD = 30
# Scores are log probabilities. A word that is known but never counted gets this one.
_FLOOR = -21.0
_IN_THE_MODEL = -16.5
# No word is corrected into one that is rarer than this.
_RAREST_TARGET = -16.0
# A word at least this common is never corrected.
_SOLID = -12.5
# What it costs to call a known word a typo, and an unknown one.
_KNOWN_TYPO, _UNKNOWN = -7.5, -24.0
# A slip that could have been any of 26 letters is that much less likely to be this one.
_ANY_LETTER = -math.log(26)
# People often write a double letter once, and stretch one that is double already.
_UNDOUBLED, _STRETCHED_DOUBLE = 3.0, 4.5
_MAX_READINGS = 64
_SHORT = 4
_STRAY_CAPITAL = regex.compile(r"^\p{L}\p{Ll}*+(\p{Lu})\p{Ll}*+$")


def word_scores(counts: Mapping[str, int], also_known: Iterable[str], in_the_model: Iterable[str]) -> dict[str, float]:
    """Mix the training text's word counts with general English, so that domain words survive."""
    lines = (files("symspellpy") / "frequency_dictionary_en_82_765.txt").read_text("utf-8-sig").splitlines()
    general = Counter({word: int(count) for word, count in map(str.split, lines)})
    mixed: dict[str, float] = dict.fromkeys([*sorted(wordnet.all_lemmas()), *also_known], 0.0)
    # A small sample of the domain says little, so its weight grows with its size.
    total, general_total = sum(counts.values()) + 50_000, general.total()
    for word, count in general.items():
        mixed[word] = count / general_total * max(0.2, 50_000 / total)
    for word in in_the_model:
        mixed[word] = max(mixed.get(word, 0), math.exp(_IN_THE_MODEL))
    for word, count in counts.items():
        # A word seen once may itself be a typo, so it is known but nothing is corrected into it.
        mixed[word] = mixed.get(word, 0) + (count if count > 1 or word in mixed else 0) / total
    scores = {word: round(max(_FLOOR, math.log(share or 1e-30)), 2) for word, share in mixed.items()}
    return scores | {word: max(scores[word], _SOLID) for word, count in counts.items() if count >= 3}


class Speller:
    def __init__(self, scores: Mapping[str, float]) -> None:
        self._scores = scores

    def knows(self, word: str) -> bool:
        """Whether the word, or every part of a compound, is in the vocabulary."""
        key = word_key(word)
        if key in self._scores or regex.search(r"'\d", key):
            return key in self._scores
        parts = regex.split("['-]", key)
        # WordNet has digits as adjectives, so "8est" would pass for a superlative.
        return all(part in self._scores or part == "s" or (part.isalpha() and wordnet.lemmas(part)) for part in parts)

    def is_common(self, word: str) -> bool:
        return self._scores.get(word_key(word), _UNKNOWN) >= _SOLID

    def correct(self, word: str) -> str:
        """The word itself, or in lower case the one that it is more likely a typo of."""
        key = word.lower()
        if not 3 <= len(key) <= MAX_WORD or self.is_common(key):
            return word
        known = key in self._scores
        # A real word, however rare, is left alone unless it is short: "sappier" is no slip for "happier".
        if (len(key) > _SHORT and (known or wordnet.lemmas(key))) or ("-" in key and self.knows(key)):
            return word
        stray = None if known else _STRAY_CAPITAL.match(word)
        best, to_beat = word, self._scores[key] - _KNOWN_TYPO if known else _UNKNOWN
        for candidate, cost in _slips(key, stray.start(1) if stray else -1):
            score = self._scores.get(candidate, _UNKNOWN)
            if score >= (_SOLID if known else _RAREST_TARGET) and score + cost > to_beat:
                best, to_beat = candidate, score + cost
        if best == word and not known and "-" in key:
            return "-".join(map(self.correct, word.split("-")))
        return best

    def unmask(self, word: str) -> str | None:
        """The known word that look-alikes and leetspeak spell, if there is one."""
        number, dash, rest = word.partition("-")
        if number.isdecimal() and rest:
            return number + dash + unmasked if (unmasked := self.unmask(rest)) else None
        spelt = ["".join(letters) for letters in islice(product(*map(letter_readings, word)), _MAX_READINGS)]
        known = [reading for reading in spelt if self.knows(reading)] if len(word) <= MAX_WORD else []
        return max(known, key=lambda reading: self._scores.get(word_key(reading), _UNKNOWN), default=None)

    def segment(self, letters: str) -> list[str] | None:
        """The likeliest known words that the letters run together, if any."""
        # A lexicon may know slips such as "agreat", but a spaced-out word often just follows an article.
        after_article = letters[0] in "aA" and self.is_common(letters[1:]) and not wordnet.lemmas(letters.lower())
        if len(letters) > _SHORT and self.knows(letters) and not after_article:
            return [letters]
        best: list[tuple[float, int]] = [(0.0, 0)]
        for end in range(1, len(letters) + 1):
            starts = range(max(0, end - MAX_WORD), end)
            best.append(max((best[at][0] + self._segment_score(letters[at:end].lower()), at) for at in starts))
        words, end = [], len(letters)
        while end:
            words.append(letters[best[end][1] : end])
            end = best[end][1]
        in_words = sum(len(word) for word in words if len(word) >= 3 and word.lower() in self._scores)
        lone = sum(word.lower() in ("a", "i") for word in words)
        return words[::-1] if in_words >= max(1, 0.7 * (len(letters) - lone)) else None

    def _segment_score(self, word: str) -> float:
        if len(word) == 1:
            return -4.0 if word in "ai" else _UNKNOWN
        return self._scores.get(word, -math.inf) - 2


def letter_readings(character: str) -> list[str]:
    """What a character may stand for, likeliest first."""
    plain = unicodedata.normalize("NFKC", character)
    styled = [plain] if plain != character and plain.isascii() and plain.isalnum() else []
    if unicodedata.east_asian_width(character) == "F" and styled:
        return styled
    return list(dict.fromkeys([*styled, *readings().get(character, "")])) or [character]


def _slips(word: str, stray: int) -> Iterator[tuple[str, float]]:
    """Words one slip away, with the slip's log probability. A capital at `stray` is probably the slip."""
    for at in range(len(word) + 1):
        head, tail = word[:at], word[at:]
        here = 3.0 if at == stray else 0.0
        for letter in string.ascii_lowercase + "-":
            yield head + letter + tail, _UNDOUBLED if letter == head[-1:] else 0.0
            if tail:
                yield head + letter + tail[1:], _ANY_LETTER + 2 * here
        if tail:
            yield head + tail[1:], 0.0 if tail[0] == head[-1:] else _ANY_LETTER + 2 * here
        if len(tail) > 1:
            yield head + tail[1] + tail[0] + tail[2:], 0.0
    runs = ["".join(run) for _, run in groupby(word)]
    for letters in islice(product(*(dict.fromkeys([run[0], run[:2]]) for run in runs)), _MAX_READINGS):
        yield "".join(letters), _STRETCHED_DOUBLE if len(runs[-1]) > len(letters[-1]) > 1 else 1.0
