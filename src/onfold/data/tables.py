"""The one table reader behind every command."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from onfold.core.errors import DataError
from onfold.core.settings import TableSettings
from onfold.core.texts import Text, as_text
from onfold.data import columns, formats
from onfold.data.formats import Record


@dataclass(frozen=True, slots=True)
class Row:
    line: int
    text: Text
    cells: Record


def stream_rows(source: Any, settings: TableSettings, default_split: str = "test") -> Iterator[Row]:
    """Yield the rows of a path, `-`, a hub data set or an object in memory. Text formats are read as needed."""
    chosen: tuple[str, ...] = ()
    for line, cells in _records(source, settings, default_split):
        chosen = chosen or columns.text_columns(list(cells), settings)
        try:
            values = [_cell_text(cells, name) for name in chosen]
            yield Row(line, as_text(values if len(values) == 2 else values[0]), cells)
        except DataError as error:
            raise DataError(f"Row {line}: {error}") from None


def read_rows(source: Any, settings: TableSettings, default_split: str = "test") -> list[Row]:
    rows = list(stream_rows(source, settings, default_split))
    if not rows:
        raise DataError("The data has no rows. Give a table with a header and at least one text under it.")
    return rows


def _records(source: Any, settings: TableSettings, default_split: str) -> formats.Rows:
    if isinstance(source, str) and formats.is_hub_id(source):
        return formats.hub_rows(source, settings.split or default_split)
    if isinstance(source, str | os.PathLike):
        return formats.file_rows(os.fspath(source), partial(columns.is_header, settings=settings), settings.split)
    return formats.object_rows(source)


def _cell_text(cells: Record, name: str) -> Any:
    if name not in cells:
        raise DataError(f"The field {name!r} is missing. Give every row the same fields.")
    value = cells[name]
    if value is None or value != value:
        return ""
    return str(value) if isinstance(value, int | float) else value
