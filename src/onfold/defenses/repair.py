"""Undoes what changes a text for a model and not for a reader."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Self

import regex

from onfold.defenses.base import DEFENSES, Material, NoSettings, Rewrite, Rewriter
from onfold.lexicon.hidden import IGNORABLE, decode_smuggled, remove_invisible
from onfold.lexicon.spelling import MAX_WORD, Speller, letter_readings, word_scores
from onfold.lexicon.words import UNIT, match_case

_SPELLING = "misspellings"
_MAX_PASSES = 8
_CONTRACTIONS = ("n't", "i'm", "i'd", "i've", "i'll", "it's", "he's", "we're")
# Each letter of a run is a whole unit, which the certificate relies on.
_LONE = r"[A-Za-z](?![\p{L}\p{N}\p{M}@$]|['’-][\p{L}\p{N}]|![@$!]*+[\p{L}\p{N}])"
_SPACED = regex.compile(
    rf"(?<![\p{{L}}\p{{N}}\p{{M}}@$!'’-])[A-Za-z](?:(?: (?:[-'] )?{_LONE}){{2,}}+| ' {_LONE}|(?:[._*]{_LONE}){{4,}}+)"
)
_OTHER_SCRIPT = regex.compile(r"[\p{L}--\p{Latin}]", regex.V1)
# Letters of this kind never stand among ASCII ones in honest text. Greek does, in science.
_FOREIGN_TO_ASCII = regex.compile(r"[[\p{L}--[\p{Latin}\p{Greek}\p{Lm}µ]]Ａ-Ｚａ-ｚ]", regex.V1)
_QUANTITY = regex.compile(
    r"(?i)\$?\d+(?:s|(?<=1)st|(?<=2)nd|(?<=3)rd|th|[ap]m|p|k|m|bn?|[kmg]b|g|d|x|ft|in|lbs?|oz|yo|hrs?)?"
)
_HAS_LEET = regex.compile(r"[\d@$!]")
# Other pairs, such as "a5" or "m3", are names.
_SHORT_LEET = regex.compile(r"[a-z][0@$]|0[a-z]")
_SPELLABLE = regex.compile(r"[A-Za-z]+(?:-[A-Za-z]+)*")


@DEFENSES.register("repair")
class Repair(Rewriter):
    """Hidden text, invisible characters, look-alikes, letter spacing and leetspeak are flagged. Typos are not."""

    def __init__(self, settings: NoSettings, scores: Mapping[str, float]) -> None:
        super().__init__(settings, scores=scores)
        self._speller = Speller(scores)
        self._repair_short = lru_cache(maxsize=1 << 17)(self._repair_unit)

    @classmethod
    def fit(cls, material: Material, settings: NoSettings) -> Self:
        lexicon = material.neighbours.words if material.neighbours else ()
        # The model's own words include many names.
        in_the_model = [
            word for word in material.backbone.whole_words() if len(word) > 3 and _SPELLABLE.fullmatch(word)
        ]
        return cls(settings, word_scores(material.word_counts, lexicon, in_the_model))

    def rewrite(self, text: str) -> Rewrite:
        reasons: dict[str, None] = {}
        # One repair can uncover another.
        for _ in range(_MAX_PASSES):
            before, text = text, self._repair_once(text, reasons)
            if text == before:
                break
        return Rewrite(text, tuple(reasons), flagged=any(reason != _SPELLING for reason in reasons))

    def works_word_by_word(self, text: str, units: Sequence[regex.Match[str]], shortest: Sequence[int]) -> bool:
        if IGNORABLE.search(text) or _OTHER_SCRIPT.search(text) or "://" in text or " ' " in text:
            return False
        # Three single letters in a row could be rejoined.
        run = 0
        for number, (unit, length) in enumerate(zip(units, shortest, strict=True)):
            close = number > 0 and unit.start() - units[number - 1].end() <= 3
            run = (run + 1 if close else 1) if length == 1 else 0
            if run >= 3:
                return False
        return True

    def _repair_once(self, text: str, reasons: dict[str, None]) -> str:
        def noting(reason: str, repaired: str) -> str:
            if repaired != text:
                reasons[reason] = None
            return repaired

        def repair_unit(match: regex.Match[str]) -> str:
            repaired, reason = self._repair_short(match[0], latin) if len(match[0]) <= MAX_WORD else (match[0], "")
            if repaired != match[0]:
                reasons[reason] = None
            return repaired

        if IGNORABLE.search(text):
            text = noting("hidden text", decode_smuggled(text))
            text = noting("invisible characters", remove_invisible(text))
        text = noting("spaced-out letters", _SPACED.sub(self._rejoin, text))
        latin = text.isascii() or self._reads_as_latin(text)
        return UNIT.sub(repair_unit, text)

    @staticmethod
    def _reads_as_latin(text: str) -> bool:
        """False if there is real writing in another script, whose short words may happen to look English."""
        return all(letter_readings(letter)[0].isascii() for letter in set(_OTHER_SCRIPT.findall(text))) and (
            regex.search(r"[\p{Latin}\U0001d400-\U0001d7cb]", text) is not None
        )

    def _rejoin(self, match: regex.Match[str]) -> str:
        joined = regex.sub(r"[ ._*]", "", match[0])
        if joined.lower() in _CONTRACTIONS:
            return joined
        parts = regex.split(r"([-'])", joined)
        words = [[part] if len(part) <= 2 else self._speller.segment(part) for part in parts]
        if all(len(part) <= 2 for part in parts):
            return match[0]
        if None in words:
            return joined if self._speller.knows(joined) else match[0]
        return "".join(" ".join(part or ()) for part in words)

    def _repair_unit(self, unit: str, latin: bool) -> tuple[str, str]:
        speller = self._speller
        if _SPELLABLE.fullmatch(unit):
            corrected = speller.correct(unit)
            return unit if corrected == unit else match_case(corrected, unit), _SPELLING
        if speller.knows(unit) or _QUANTITY.fullmatch(unit):
            return unit, ""
        if unit.isascii():
            unmasked = speller.unmask(unit) if any(map(str.isalpha, unit)) and _HAS_LEET.search(unit) else None
            if unmasked and len(unit) < 3 and not (_SHORT_LEET.fullmatch(unit) and speller.is_common(unmasked)):
                unmasked = None
            return match_case(unmasked.lower(), unit) if unmasked else unit, "leetspeak"
        mixed = any(character.isascii() and character.isalpha() for character in unit)
        styled = regex.fullmatch(r"[Ａ-Ｚａ-ｚ\U0001d400-\U0001d7cb\d'’-]{2,}", unit)
        if not (mixed or styled or (latin and len(unit) > 1)) or (not latin and not _FOREIGN_TO_ASCII.search(unit)):
            return unit, ""
        folded = "".join(c if c.isascii() else letter_readings(c)[0] for c in unit)
        # After a small letter, a capital I passes for an l.
        if speller.is_common(with_l := regex.sub(r"(?<=[a-z]I*)I", "l", folded)):
            folded = with_l
        certain = (mixed or styled) and folded.isascii() and _FOREIGN_TO_ASCII.search(unit)
        if certain and (speller.knows(folded) or _QUANTITY.fullmatch(folded)):
            return folded, "look-alike characters"
        return speller.unmask(unit) or (folded if certain else unit), "look-alike characters"
