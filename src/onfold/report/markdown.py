"""Markdown in which users' text stays text."""

import re
from collections.abc import Iterable, Sequence

from onfold.core.texts import visible

# An underscore inside a word is not markup.
_MARKUP = re.compile(r"[\\`*~\[\]<>|&#]|(?<![^\W_])_|_(?![^\W_])")


def escape(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", visible(text))


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> list[str]:
    return [f"| {' | '.join(map(escape, row))} |" for row in (headings, ["---"] * len(headings), *rows)]


def bullets(lines: Iterable[str]) -> list[str]:
    return [f"- {escape(line)}" for line in lines]
