"""Where replacements come from."""

import string
import unicodedata
from collections.abc import Iterable
from random import Random

from onfold.attacks.space import Space
from onfold.lexicon import wordnet
from onfold.lexicon.lookalikes import INVISIBLE, LEET, lookalikes
from onfold.lexicon.words import Span, match_case

# Chosen to carry no sentiment, topic or negation.
HARMLESS_WORDS = """actually additionally also altogether anyhow anyway basically besides currently essentially
    evidently frankly furthermore generally hence here honestly incidentally indeed likewise meanwhile moreover namely
    naturally now overall personally plainly presently recently similarly so specifically then thereby therefore
    thus today ultimately usually""".split()  # noqa: SIM905
_TEXTBUGGER_GLYPHS = dict(zip("abcdefghijklmnopqrstuvwxyz", "ɑЬϲԁе𝚏ɡհіϳ𝒌ⅼｍոорԛⲅѕ𝚝սѵԝ×уᴢ", strict=True))


def wordnet_lemmas(space: Space, word: Span, rng: Random) -> list[str]:
    return _cased(wordnet.synonyms(word.text.lower()), word)


def wordnet_inflected(space: Space, word: Span, rng: Random) -> list[str]:
    return _cased(wordnet.inflected_synonyms(word.text.lower()), word)


def neighbours(space: Space, word: Span, rng: Random) -> list[str]:
    """50 neighbours from the user's lexicon, or WordNet's synonyms when there is none."""
    if space.tools.neighbours is None:
        return wordnet_inflected(space, word, rng)[:50]
    return _cased(space.tools.neighbours.widened(word.text.lower()), word)


def five_neighbours(space: Space, word: Span, rng: Random) -> list[str]:
    return neighbours(space, word, rng)[:5]


def unmasked_predictions(space: Space, word: Span, rng: Random) -> list[str]:
    return _cased(space.tools.masked_lm.unmasked(space.text, space.sites, word, 48), word)


def masked_predictions(space: Space, word: Span, rng: Random) -> list[str]:
    return _cased(space.tools.masked_lm.masked(space.text, word, 50), word)


def typos(space: Space, word: Span, rng: Random) -> list[str]:
    """One random swap, substitution, deletion and insertion."""
    text = word.text
    if len(text) < 2:
        return []
    return [
        _swap(text, rng.randrange(len(text) - 1)),
        _splice(text, rng.randrange(len(text)), 1, rng.choice(string.ascii_letters)),
        _splice(text, rng.randrange(len(text)), 1, ""),
        _splice(text, rng.randrange(len(text)), 0, rng.choice(string.ascii_letters)),
    ]


def bugs(space: Space, word: Span, rng: Random) -> list[str]:
    """TextBugger's inner space, deletion and swap, and a look-alike at each place."""
    text = word.text
    found = [_splice(text, at, 1, _TEXTBUGGER_GLYPHS[c]) for at, c in enumerate(text[:30]) if c in _TEXTBUGGER_GLYPHS]
    for least, bug in (
        (3, lambda: _splice(text, rng.randrange(1, len(text) - 1), 0, " ")),
        (3, lambda: _splice(text, rng.randrange(1, len(text) - 1), 1, "")),
        (4, lambda: _swap(text, rng.randrange(1, len(text) - 2))),
    ):
        if len(text) >= least:
            found.append(bug())
    return found


def disguises(space: Space, word: Span, rng: Random) -> list[str]:
    """The same word to a reader: look-alikes, an accent, full width, an invisible character, spacing, leetspeak."""
    text = word.text
    letters = [at for at, character in enumerate(text) if character in string.ascii_letters]
    if len(text) < 2 or not letters:
        return []
    found = [
        _splice(text, rng.randrange(1, len(text)), 0, rng.choice(INVISIBLE)),
        "".join(chr(ord(c) + 0xFEE0) if c in string.ascii_letters else c for c in text),
        unicodedata.normalize("NFC", _splice(text, rng.choice(letters) + 1, 0, rng.choice("\u0301\u0308\u0323"))),
        " ".join(text),
    ]
    for table in (lookalikes(), LEET):
        places = [at for at in letters if table.get(text[at])]
        for count in (1, (len(places) + 1) // 2) if places else ():
            chosen = rng.sample(places, count)
            found.append("".join(rng.choice(table[c]) if at in chosen else c for at, c in enumerate(text)))
    return found


def gaps(space: Space) -> list[Span]:
    """Places to insert at: before the text, after words spread over it, and several times at its end."""
    ends = [word.end for word in space.words[:-1]]
    inner = ends[len(ends) // 8 :: len(ends) // 4 + 1]
    return [Span(at, at, "") for at in (0, *inner, *[len(space.text)] * space.max_edits)] if space.words else []


def harmless_words(space: Space, gap: Span, rng: Random) -> list[str]:
    return [f"{word} " if gap.start == 0 else f" {word}" for word in HARMLESS_WORDS]


def _cased(options: Iterable[str], word: Span) -> list[str]:
    return [match_case(option, word.text) for option in options]


def _splice(text: str, at: int, removed: int, added: str) -> str:
    return text[:at] + added + text[at + removed :]


def _swap(text: str, at: int) -> str:
    return _splice(text, at, 2, text[at + 1] + text[at])
