"""Each file format as a stream of numbered rows."""

import csv
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any, TextIO

from onfold.core.errors import DataError, first_line, import_extra
from onfold.core.files import open_text
from onfold.core.texts import MAX_CHARACTERS

Record = dict[str, Any]
Rows = Iterator[tuple[int, Record]]
# Says whether these cells name a text column.
IsHeader = Callable[[Sequence[str]], bool]

SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson", ".json", ".parquet", ".xlsx", ".txt")
_SEPARATORS = ",;\t|"
_ROWS_ABOVE_HEADER = 20
# Room for a pair of the longest texts, with every character escaped.
_MAX_LINE = 25 * MAX_CHARACTERS


def file_rows(source: str, is_header: IsHeader, sheet: str | None) -> Rows:
    path = Path(source)
    suffix = Path(source.lower().removesuffix(".gz")).suffix
    if source != "-" and (path.is_dir() or not path.exists()):
        raise DataError(f"There is no file {source}. Give a table ({', '.join(SUFFIXES)}), '-' or a hub data set.")
    if suffix == ".parquet":
        yield from _parquet_rows(path)
    elif suffix in (".xlsx", ".xls", ".ods"):
        yield from _sheet_rows(path, is_header, sheet)
    else:
        with open_text(source) as stream:
            yield from _text_rows(_lines(stream), suffix, is_header)


def is_hub_id(source: str) -> bool:
    name = re.fullmatch(r"([\w-]+)/[\w.-]+(:[\w.-]+)?", source)
    return bool(name and not Path(name[1]).exists() and not source.lower().removesuffix(".gz").endswith(SUFFIXES))


def hub_rows(source: str, split: str) -> Rows:
    name, _, config = source.partition(":")
    try:
        dataset = import_extra("datasets", "datasets").load_dataset(name, config or None, split=split)
    except (OSError, ValueError, RuntimeError) as error:
        raise DataError(
            f"Cannot load the {split!r} split of a hub data set {source}: {first_line(error)} "
            "Check the name and --split, or give a file."
        ) from error
    return object_rows(dataset)


def object_rows(table: Any) -> Rows:
    """A polars or pandas frame, a `datasets.Dataset`, a dict of columns, or a list of texts, pairs or dicts."""
    if hasattr(table, "iter_rows"):
        table = table.iter_rows(named=True)
    elif hasattr(table, "iterrows"):
        table = table.astype(object).where(table.notna(), None).to_dict("records")
    elif isinstance(table, dict):
        if len({len(column) for column in table.values()}) > 1:
            raise DataError("The columns differ in length. Give one label for each text.")
        table = [dict(zip(table, cells, strict=True)) for cells in zip(*table.values(), strict=True)]
    if not isinstance(table, Iterable):
        raise DataError(f"Cannot read a {type(table).__name__} as data. Give a path, a data frame or a list.")
    for number, row in enumerate(table, 1):
        yield number, row if isinstance(row, dict) else {"text": row}


def _lines(stream: TextIO) -> Iterator[str]:
    while line := stream.readline(_MAX_LINE):
        if len(line) == _MAX_LINE:
            raise DataError(f"A line is over {_MAX_LINE:,} characters long. Put one text or JSON object on each line.")
        yield line


def _text_rows(lines: Iterator[str], suffix: str, is_header: IsHeader) -> Rows:
    head = list(islice(lines, _ROWS_ABOVE_HEADER))
    lines = chain(head, lines)
    opening = next((line for line in head if line.strip()), "")
    if suffix in (".jsonl", ".ndjson", ".json") or (suffix not in SUFFIXES and re.match(r'\s*\{\s*"', opening)):
        return _json_rows(lines)
    if suffix in (".csv", ".tsv"):
        return _delimited_rows(lines, _separator(head, is_header) or _commonest_separator(opening), is_header)
    if separator := _separator([opening], lambda cells: is_header(cells) and len(cells) > 1):
        return _delimited_rows(lines, separator, is_header)
    return ((number, {"text": line.rstrip("\r\n")}) for number, line in enumerate(lines, 1) if line.strip())


def _json_rows(lines: Iterable[str]) -> Rows:
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            value = json.loads(line)
        except (ValueError, RecursionError) as error:
            raise DataError(f"Line {number} is not JSON ({error}). Write one JSON object on each line.") from error
        if not isinstance(value, dict | str):
            raise DataError(f"Line {number} holds a {type(value).__name__}. Write one JSON object on each line.")
        yield number, value if isinstance(value, dict) else {"text": value}


def _separator(head: list[str], is_header: IsHeader) -> str | None:
    """The separator under which the earliest line reads as a header, with the space after it if there is one."""
    for line in head:
        for separator in _SEPARATORS:
            if is_header([cell.strip().strip('"') for cell in line.split(separator)]):
                return f"{separator} " if separator != "\t" and f"{separator} " in line else separator
    return None


def _commonest_separator(line: str) -> str:
    return max(_SEPARATORS, key=line.count)


def _delimited_rows(lines: Iterable[str], separator: str, is_header: IsHeader) -> Rows:
    csv.field_size_limit(max(csv.field_size_limit(), _MAX_LINE))
    rows = _tab_cells(lines) if separator == "\t" else _quoted_cells(lines, separator)
    return _under_header(rows, is_header)


def _quoted_cells(lines: Iterable[str], separator: str, start: int = 1) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(lines, delimiter=separator[0], skipinitialspace=len(separator) > 1, strict=True)
    number = start
    try:
        for cells in reader:
            yield number, cells
            number = start + reader.line_num
    except csv.Error as error:
        raise DataError(
            f'The row at line {number} has a stray quotation mark ({error}). Quote the whole cell and write " as "".'
        ) from error


def _tab_cells(lines: Iterable[str]) -> Iterator[tuple[int, list[str]]]:
    """Spreadsheets quote TSV cells and most data sets do not, so a full row that is not valid CSV stays as it is."""
    numbered = enumerate(lines, 1)
    width = 2
    for number, line in numbered:
        cells = line.rstrip("\r\n").split("\t")
        try:
            cells = next(csv.reader([line], delimiter="\t", strict=True), [])
        except csv.Error:
            if len(cells) < width:
                _, cells = next(_quoted_cells(chain([line], (rest for _, rest in numbered)), "\t", number))
            elif re.search(r'\t"(?:[^"\t]|"")*$', line):
                raise DataError(
                    f"The last cell of line {number} opens a quotation mark and does not close it, so the row's end "
                    "is unclear. Save the table as CSV or JSON Lines."
                ) from None
        width = max(width, len(cells))
        yield number, cells


def _under_header(rows: Iterable[tuple[int, Sequence[Any]]], is_header: IsHeader) -> Rows:
    """Skip a title and empty rows, and name each cell by its column."""
    filled = ((number, cells) for number, cells in rows if any(map(_is_filled, cells)) or list(cells) == [""])
    head = [(number, [cell or "" for cell in cells]) for number, cells in islice(filled, _ROWS_ABOVE_HEADER)]
    if not head:
        return
    # A title may be one word such as "Messages", so the widest header wins.
    widths = [sum(map(_is_filled, cells)) if is_header(cells) else 0 for _, cells in head]
    start = widths.index(max(widths))
    names = [cell.strip() for cell in head[start][1]]
    if repeated := [name for name in names if name and names.count(name) > 1]:
        raise DataError(f"Two columns are named {repeated[0]!r}. Rename one, or add a header if there is none.")
    for number, cells in chain(head[start + 1 :], filled):
        if any(map(_is_filled, cells[len(names) :])):
            raise DataError(
                f"Line {number} has {len(cells)} cells under a header of {len(names)}. "
                "Put quotation marks around texts that contain the separator."
            )
        if any(map(_is_filled, cells)) or len(names) == 1:
            yield number, dict.fromkeys(names) | dict(zip(names, cells, strict=False))


def _is_filled(cell: str | None) -> bool:
    return bool(cell and cell.strip())


def _parquet_rows(path: Path) -> Rows:
    import polars

    try:
        batches = polars.scan_parquet(path, glob=False).collect_batches(chunk_size=2048)
        yield from enumerate((row for batch in batches for row in batch.iter_rows(named=True)), 1)
    except polars.exceptions.PolarsError as error:
        raise DataError(f"{path} is not a readable Parquet file ({first_line(error)}). Export it again.") from error


def _sheet_rows(path: Path, is_header: IsHeader, sheet: str | None) -> Rows:
    import fastexcel

    try:
        book = fastexcel.read_excel(path)
        sheets = {
            name: book.load_sheet(name, header_row=None, skip_rows=0, dtypes="string").to_polars()
            for name in ([sheet] if sheet else book.sheet_names)
        }
    except fastexcel.FastExcelError as error:
        raise DataError(f"Cannot read {path} ({first_line(error)}). Check --split, or save it again.") from error
    tables = [
        name
        for name, cells in sheets.items()
        if any(is_header([cell or "" for cell in row]) for row in cells.head(_ROWS_ABOVE_HEADER).iter_rows())
    ]
    if len(tables) > 1:
        raise DataError(f"{path} has texts on several sheets: {', '.join(tables)}. Choose one with --split.")
    return _under_header(enumerate(sheets[(tables or list(sheets))[0]].iter_rows(), 1), is_header)
