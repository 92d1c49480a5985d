"""Which columns hold the texts and the labels."""

import re
from collections.abc import Iterable, Sequence

from onfold.core.errors import DataError
from onfold.core.settings import TableSettings

# Within a group no name is likelier than another, so two of them need a flag.
_TEXT_NAMES = (
    {"text", "texts"},
    {"sentence", "review", "reviewtext", "message", "comment", "commenttext", "content", "body", "tweet", "sms"}
    | {"document", "input", "inputs", "prompt", "utterance"},
)
_LABEL_NAMES = ({"label", "labels"}, {"class", "category", "target", "sentiment", "goldlabel", "intent", "y"})
_PAIR_NAMES = (
    ("text", "textpair"),
    ("sentence1", "sentence2"),
    ("premise", "hypothesis"),
    ("question1", "question2"),
    ("question", "sentence"),
    ("text1", "text2"),
    ("texta", "textb"),
)


def fold(name: object) -> str:
    """A name without the case, spacing and punctuation that vary from file to file."""
    return re.sub(r"[\s_-]+", "", str(name)).casefold()


def is_header(cells: Sequence[str], settings: TableSettings) -> bool:
    names = set(map(fold, cells))
    if settings.text_column:
        return fold(settings.text_column) in names
    return any(names & group for group in _TEXT_NAMES) or any(names >= set(pair) for pair in _PAIR_NAMES)


def text_columns(names: Sequence[str], settings: TableSettings) -> tuple[str, ...]:
    folded = {fold(name): name for name in names}
    if not settings.text_column and not settings.pair_column:
        for first, second in _PAIR_NAMES:
            if first in folded and second in folded:
                return folded[first], folded[second]
    text = _choose(names, settings.text_column, _TEXT_NAMES, "--text-column")
    if text is None:
        raise DataError(
            f"No column has a usual name for texts. The columns are {_listed(names)}. Name one with --text-column, "
            "or add a header row such as 'text,label' if that is data."
        )
    pair = _choose(names, settings.pair_column, (), "--pair-column")
    return (text,) if pair is None else (text, pair)


def label_column(names: Sequence[str], settings: TableSettings) -> str | None:
    return _choose(names, settings.label_column, _LABEL_NAMES, "--label-column")


def _choose(names: Sequence[str], given: str | None, usual: Iterable[set[str]], flag: str) -> str | None:
    if given in names:
        return given
    for group in [{fold(given)}] if given else usual:
        found = [name for name in names if fold(name) in group]
        if len(found) > 1:
            raise DataError(f"The columns {_listed(found)} could each be meant. Choose one with {flag}.")
        if found:
            return found[0]
    if given:
        raise DataError(f"There is no column {given!r}. Set {flag} to one of {_listed(names)}.")
    return None


def _listed(names: Sequence[str]) -> str:
    return ", ".join(repr(str(name)[:40]) for name in names[:20])
