"""What a classifier reads: one text, or a pair."""

from collections.abc import Iterable, Mapping
from typing import Any

import regex

from onfold.core.errors import DataError

Text = str | tuple[str, str]

MAX_CHARACTERS = 200_000
_HIDDEN = regex.compile(r"[\p{Cc}\p{Cf}\p{Cs}\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}]")


def as_text(value: Any) -> Text:
    """Accept a string, two strings, or the transformers pipeline's `{"text": ..., "text_pair": ...}`."""
    if isinstance(value, Mapping) and "text" in value:
        value = value["text"] if value.get("text_pair") is None else (value["text"], value["text_pair"])
    if isinstance(value, list) and len(value) == 1 and isinstance(value[0], list):
        # The pipeline's older form of a pair.
        value = value[0]
    if isinstance(value, tuple | list) and len(value) == 2:
        return _as_string(value[0]), _as_string(value[1])
    return _as_string(value)


def as_texts(values: Any) -> list[Text]:
    if isinstance(values, str | bytes | Mapping) or not isinstance(values, Iterable):
        return [as_text(values)]
    if hasattr(values, "columns"):
        raise DataError("Expected texts but got a whole table. Pass its text column, such as frame['text'].")
    return [as_text(value) for value in values]


def fields(text: Text) -> tuple[str, ...]:
    return (text,) if isinstance(text, str) else text


def with_field(text: Text, index: int, value: str) -> Text:
    if isinstance(text, str):
        return value
    return (text[0], value) if index else (value, text[1])


def visible(text: str) -> str:
    """Spell out what is invisible, or would move a terminal's cursor or reverse a line."""
    return _HIDDEN.sub(lambda match: f"<U+{ord(match[0]):04X}>", text)


def _as_string(value: Any) -> str:
    if not isinstance(value, str):
        raise DataError(
            f"Expected a string or a pair of strings but got {type(value).__name__} ({str(value)[:40]!r}). "
            "Convert or drop that value."
        )
    if len(value) > MAX_CHARACTERS:
        raise DataError(f"A text has {len(value):,} characters and the limit is {MAX_CHARACTERS:,}. Split it.")
    # JSON can carry half a surrogate pair, which no tokenizer takes.
    return value.encode(errors="replace").decode()
