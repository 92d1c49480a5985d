"""Characters that pass for Latin letters, from Unicode's confusables table, and the digits of leetspeak."""

import string
import unicodedata
from functools import cache

LEET = {"a": "4@", "b": "8", "e": "3", "g": "9", "i": "1!", "l": "1", "o": "0", "s": "5$", "t": "7"}
# Small capitals, which Unicode's table mostly lacks.
_SMALL_LETTERS = dict(zip("abcdefghijklmnoprtuvwyz", "ᴀʙᴄᴅᴇꜰɢʜɪᴊᴋʟᴍɴᴏᴘʀᴛᴜᴠᴡʏᴢ", strict=True))
INVISIBLE = "\u200b\u200c\u200d\u2060\ufeff\u00ad\ufe0f\u034f\U000e0020\U000e0100"


@cache
def lookalikes() -> dict[str, str]:
    """For each ASCII letter, the other letters that Unicode says can be taken for it."""
    from confusable_homoglyphs.confusables import confusables_data

    found = {}
    for letter in string.ascii_letters:
        glyphs = (entry["c"] for entry in confusables_data.get(letter, ()))
        found[letter] = "".join(g for g in glyphs if len(g) == 1 and not g.isascii() and _is_letter(g))
    return found


@cache
def readings() -> dict[str, str]:
    """For each character that can stand for a letter, the letters that it may be."""
    found: dict[str, str] = {}
    for letter, glyphs in (*LEET.items(), *lookalikes().items(), *_SMALL_LETTERS.items()):
        for glyph in glyphs:
            found[glyph] = found.get(glyph, "") + letter
    for glyph, letters in found.items():
        # Unicode files every I-like stroke under "l".
        found[glyph] += "i" if "l" in letters and "i" not in letters else ""
    return found


def _is_letter(character: str) -> bool:
    return unicodedata.category(character).startswith("L")
