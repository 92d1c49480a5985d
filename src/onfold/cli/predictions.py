"""`onfold predict`: rows in, answers out, a block at a time."""

import csv
import json
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

from onfold.core.errors import OutputError
from onfold.core.files import atomic_text
from onfold.core.progress import progress
from onfold.core.settings import TableSettings
from onfold.core.texts import Text, fields, visible
from onfold.data.tables import Row, stream_rows

if TYPE_CHECKING:
    from onfold.guard.answers import Prediction
    from onfold.guard.guard import Guard

Answers = Iterable[tuple[Text, "Prediction"]]

_BLOCK_ROWS = 1024
_FORMAT_OF_SUFFIX = {".jsonl": "jsonl", ".ndjson": "jsonl", ".json": "jsonl", ".csv": "csv", ".txt": "table"}


def write_predictions(
    load: Callable[[], "Guard"], source: str | list[str], table: TableSettings, form: str | None, out: Path | None
) -> None:
    form = form or (_FORMAT_OF_SUFFIX.get(out.suffix.lower()) if out else "table")
    if form is None:
        raise OutputError(
            f"The name {out} does not say which format to write. End it in .csv or .jsonl, or set --format."
        )
    rows = stream_rows(source, table)
    # A mistake in the table should not have to wait for the model.
    first = list(islice(rows, 1))
    if out and isinstance(source, str) and out.exists() and Path(source).exists() and out.samefile(source):
        raise OutputError(f"--out would replace the input {source}. Choose another file.")
    guard = load()
    with atomic_text(out) if out else nullcontext(sys.stdout) as stream:
        write = {"jsonl": _write_jsonl, "csv": _write_csv, "table": _write_table}[form]
        write(_answers(guard, chain(first, rows)), guard.labels, stream)


def _answers(guard: "Guard", rows: Iterator[Row]) -> Answers:
    with progress("Predicting", None, "text") as bar:
        while texts := [row.text for row in islice(rows, _BLOCK_ROWS)]:
            answers = guard.predict(texts)
            bar.clear()
            yield from zip(texts, answers, strict=True)
            bar.update(len(texts))


def _write_jsonl(answers: Answers, labels: list[str], stream: TextIO) -> None:
    stream.writelines(json.dumps(vars(answer) | {"text": text}) + "\n" for text, answer in answers)


def _write_csv(answers: Answers, labels: list[str], stream: TextIO) -> None:
    # Quoting every text keeps it one cell in a spreadsheet that also splits at semicolons.
    writer = csv.writer(stream, quoting=csv.QUOTE_NONNUMERIC)
    columns = ["label", "score", "flagged", "suspicion", "reasons", *(f"score_{label}" for label in labels)]
    for number, (text, answer) in enumerate(answers):
        if number == 0:
            writer.writerow([*columns, *("text", "text_pair")[: len(fields(text))]])
        cells = [answer.label, answer.score, answer.flagged, answer.suspicion, "; ".join(answer.reasons)]
        cells += [*answer.scores.values(), *fields(text)]
        writer.writerow(_inert(cell, stream.isatty()) if isinstance(cell, str) else cell for cell in cells)


def _inert(cell: str, terminal: bool) -> str:
    """A leading apostrophe stops a spreadsheet from running a text as a formula."""
    cell = visible(cell) if terminal else cell
    return f"'{cell}" if cell.lstrip().startswith(tuple("=+-@＝＋－＠")) or cell.startswith(("\t", "\r")) else cell


def _write_table(answers: Answers, labels: list[str], stream: TextIO) -> None:
    width = max(8, *map(len, labels))
    stream.write(f"{'label':{width}}  score  flagged  text\n")
    for text, answer in answers:
        shown = " | ".join(fields(text))
        shown = shown if len(shown) <= 100 else shown[:97] + "..."
        flagged = "yes" if answer.flagged else "no"
        stream.write(visible(f"{answer.label:{width}}  {answer.score:.3f}  {flagged:7}  {shown}") + "\n")
