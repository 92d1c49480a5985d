"""The data's labels, as the model's."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.stats import binomtest

from onfold.core.errors import DataError, SettingsError
from onfold.core.progress import log
from onfold.core.settings import TableSettings
from onfold.core.task import NO, UNKNOWN, YES, Task
from onfold.core.texts import Text
from onfold.data import sampling
from onfold.data.columns import fold, label_column
from onfold.data.tables import Row

# Hub data sets mark a row without a label as -1.
_UNLABELLED = ("", "-1")
_NO_LABEL = "none"
_FAR_BETTER = 0.2


@dataclass(frozen=True)
class Labelled:
    """Texts with their truths. `spellings` holds the data's word for each label whose match was not dictated."""

    texts: list[Text]
    lines: list[int]
    truth: np.ndarray
    spellings: Mapping[int, str] = field(default_factory=dict)

    @property
    def is_known(self) -> bool:
        return bool((self.truth != UNKNOWN).any(1).all())

    def take(self, indices: Sequence[int] | np.ndarray) -> "Labelled":
        texts, lines = [self.texts[i] for i in indices], [self.lines[i] for i in indices]
        return Labelled(texts, lines, self.truth[np.asarray(indices, dtype=int)], self.spellings)

    def sample(self, size: int, seed: int) -> "Labelled":
        return self.take(sampling.sample(self.truth, size, seed))


def attach_any_labels(rows: Sequence[Row], task: Task, settings: TableSettings) -> Labelled:
    """Like `attach_labels`, but a table without labels is kept, with every truth unknown."""
    if _has_labels(rows, task, settings):
        return attach_labels(rows, task, settings)
    truth = np.full((len(rows), len(task.labels)), UNKNOWN, dtype=np.int8)
    return Labelled([row.text for row in rows], [row.line for row in rows], truth)


def _has_labels(rows: Sequence[Row], task: Task, settings: TableSettings) -> bool:
    if _flag_columns(rows, task, settings):
        return True
    column = label_column(_column_names(rows), settings)
    return column is not None and any(_spell(row.cells.get(column)) not in _UNLABELLED for row in rows)


def attach_labels(rows: Sequence[Row], task: Task, settings: TableSettings) -> Labelled:
    """Match labels by name, else by number. Rows without a label are named in a notice and left out."""
    spellings: dict[int, str] = {}
    if flags := _flag_columns(rows, task, settings):
        truth = _truth_from_flags(rows, task, flags)
    else:
        values = _label_values(rows, settings, task)
        given = _parse_map(settings.label_map)
        if task.multi_label:
            truth = _truth_from_sets(values, task, given)
        else:
            indices = _match(values, [row.line for row in rows], task, given)
            truth = np.full((len(rows), len(task.labels)), UNKNOWN, dtype=np.int8)
            for position, value in enumerate(values):
                if value in indices:
                    truth[position] = np.arange(len(task.labels)) == indices[value]
            spellings = {} if given else {index: value for value, index in indices.items()}
    usable = (truth != UNKNOWN).any(1)
    if not usable.any():
        raise DataError("No row has a label: all are blank or -1. Use a labelled table, or another --split.")
    if not usable.all():
        skipped = [row.line for row, kept in zip(rows, usable, strict=True) if not kept]
        log.warning("Leaving out %s, where the label is blank or -1.", _name_rows(skipped))
    everything = Labelled([row.text for row in rows], [row.line for row in rows], truth, spellings)
    return everything.take(np.flatnonzero(usable))


def infer_task(rows: Sequence[Row], settings: TableSettings, names: Sequence[str]) -> Task:
    """The labels of a model that is yet to be trained. `names` gives them outright."""
    if len(names) > 1 and len(_flag_columns(rows, Task(tuple(names), True), settings)) == len(names):
        return Task(tuple(names), multi_label=True)
    column = label_column(_column_names(rows), settings)
    multi_label = any(isinstance(row.cells.get(column or ""), list) for row in rows)
    if not names:
        given = _parse_map(settings.label_map)
        values = [given.get(_key(value), value) for value in _label_values(rows, settings, None)]
        if {value for value in values if value} == {"-1", "1"}:
            raise DataError("The labels are -1 and 1, but -1 means 'no label'. Pass --label-map='-1=no,1=yes'.")
        parts = [part for value in values for part in (_split_set(value) if multi_label else [value])]
        distinct = {fold(part): part for part in reversed(parts) if part not in _UNLABELLED}
        names = sorted(distinct.values(), key=lambda name: (int(name), "") if name.isdecimal() else (0, fold(name)))
    if len(names) < 2:
        raise DataError(f"Training needs at least two labels and the data has {len(names)}. Check --label-column.")
    return Task(tuple(names), multi_label)


def check_label_order(data: Labelled, logits: np.ndarray, task: Task) -> None:
    """Stop if the model's answers fit the data far better under another order of labels."""
    if not data.spellings:
        return
    truth, answers = data.truth.argmax(1), logits.argmax(1)
    confusion = np.zeros((len(task.labels),) * 2, dtype=int)
    np.add.at(confusion, (truth, answers), 1)
    best = linear_sum_assignment(confusion, maximize=True)[1]
    now, then = truth == answers, best[truth] == answers
    gained, lost = int((then & ~now).sum()), int((now & ~then).sum())
    by_name = all(fold(value) == fold(task.labels[index]) for index, value in data.spellings.items())
    # Texts that were chosen because they fool the model look like swapped labels, but names settle it.
    if by_name or then.mean() - now.mean() < _FAR_BETTER or binomtest(gained, gained + lost).pvalue > 0.05:
        return
    better, assumed = (
        ",".join(f"{value}={task.labels[order[index]]}" for index, value in sorted(data.spellings.items()))
        for order in (best, np.arange(len(best)))
    )
    raise DataError(
        f"The labels seem to be in another order than the model's: accuracy is {now.mean():.0%} as read and "
        f"{then.mean():.0%} reordered. Pass --label-map '{better}', or --label-map '{assumed}' to keep them as read."
    )


def _column_names(rows: Sequence[Row]) -> list[str]:
    return list(dict.fromkeys(name for row in rows for name in row.cells))


def _spell(value: Any) -> str:
    """A label cell as text, so that 1, 1.0 and "1.0" are one label."""
    if isinstance(value, list | tuple | np.ndarray):
        return ",".join(map(_spell, value)) or _NO_LABEL
    text = "" if value is None or value != value else str(value).strip()
    number = re.fullmatch(r"\+?(-?\d{1,9})(?:[.,]0{1,2})?", text)
    return str(int(number[1])) if number else text


def _label_values(rows: Sequence[Row], settings: TableSettings, task: Task | None) -> list[str]:
    names = _column_names(rows)
    column = label_column(names, settings)
    if column is None:
        raise DataError(
            f"This needs labels, and none of the columns {', '.join(map(repr, names[:20]))} has a usual name for them. "
            "Name one with --label-column."
        )
    cells = [row.cells.get(column) for row in rows]
    if task and task.multi_label:
        cells = [_name_flags(cell, task) for cell in cells]
    return [_spell(cell) for cell in cells]


def _name_flags(cell: Any, task: Task) -> Any:
    """Turn a list such as [1, 0, 1], or one of label numbers, into names."""
    if not isinstance(cell, list | tuple | np.ndarray) or any(isinstance(item, str) for item in cell):
        return cell
    if len(cell) == len(task.labels) and set(cell) <= {0, 1}:
        return [label for label, flag in zip(task.labels, cell, strict=True) if flag]
    return [task.labels[task.index(_spell(item))] for item in cell]


def _parse_map(label_map: str | Mapping[Any, Any] | None) -> dict[str, str]:
    if isinstance(label_map, str):
        pairs = [entry.split("=") for entry in label_map.split(",")]
        if any(len(pair) != 2 for pair in pairs):
            raise SettingsError(f"Cannot read --label-map {label_map!r}. Write it like 'ham=LABEL_1,spam=LABEL_0'.")
        label_map = dict(pairs)
    return {_key(_spell(key)): _spell(value) for key, value in (label_map or {}).items()}


def _key(value: str) -> str:
    return value if value.lstrip("-").isdecimal() else fold(value)


def _match(values: Sequence[str], lines: Sequence[int], task: Task, given: Mapping[str, str]) -> dict[str, int]:
    known = {_key(name): index for index, name in enumerate(task.labels)}
    known |= {key: task.index(name) for key, name in given.items()}
    distinct = sorted({value for value in values if value not in _UNLABELLED or _key(value) in known})
    if distinct == ["1"] and "-1" in values and "1" not in given:
        raise DataError(
            f"The labels are -1 and 1, but -1 means 'no label'. If it is a class, pass "
            f"--label-map='-1={task.labels[0]},1={task.labels[1]}'; if not, delete those rows."
        )
    numbered = {str(index): index for index in range(len(task.labels))}
    if len(task.labels) == 2:
        numbered |= {"false": 0, "true": 1}
    known = numbered | known
    unmatched = sorted({_key(value) for value in distinct} - set(known))
    unnamed = all(re.fullmatch(r"LABEL_\d+", name) for name in task.labels)
    if unnamed and not given and len(unmatched) == len(task.labels) == len(set(map(_key, distinct))):
        # Alphabetical order is how most training scripts number labels; `check_label_order` tests the guess.
        known |= {key: index for index, key in enumerate(unmatched)}
    elif unmatched:
        where = [line for line, value in zip(lines, values, strict=True) if _key(value) in unmatched]
        raise DataError(
            f"The labels {', '.join(repr(key[:30]) for key in unmatched[:8])} ({_name_rows(where)}) match none of the "
            f"model's: {', '.join(task.labels)}. Correct those rows, or say what each label means, as in "
            f"--label-map '{unmatched[0][:30]}={task.labels[0]},...'."
        )
    return {value: known[_key(value)] for value in distinct}


def _flag_columns(rows: Sequence[Row], task: Task, settings: TableSettings) -> dict[int, str]:
    """For a multi-label model, the 0/1 columns that are named after its labels."""
    if not task.multi_label or settings.label_column:
        return {}
    names = {fold(name): name for name in _column_names(rows)}
    return {index: names[fold(label)] for index, label in enumerate(task.labels) if fold(label) in names}


def _truth_from_flags(rows: Sequence[Row], task: Task, flags: Mapping[int, str]) -> np.ndarray:
    meanings = {"1": YES, "true": YES, "yes": YES, "0": NO, "false": NO, "no": NO, "": UNKNOWN, "-1": UNKNOWN}
    truth = np.full((len(rows), len(task.labels)), UNKNOWN, dtype=np.int8)
    for position, row in enumerate(rows):
        for index, column in flags.items():
            value = _spell(row.cells.get(column)).casefold()
            if value not in meanings:
                raise DataError(f"Row {row.line} has {value[:30]!r} in the column {column!r}. Write 0 or 1 there.")
            truth[position, index] = meanings[value]
    return truth


def _split_set(value: str) -> list[str]:
    return [part.strip() for part in re.split(r"[,;|]", value) if fold(part) not in ("", _NO_LABEL)]


def _truth_from_sets(values: Sequence[str], task: Task, given: Mapping[str, str]) -> np.ndarray:
    """A label that the column never mentions stays unknown, since the data may not be about it."""
    if len(task.labels) == 1:
        given = {"0": _NO_LABEL, "1": task.labels[0]} | dict(given)
    known = {fold(name): index for index, name in enumerate(task.labels)}
    truth = np.full((len(values), len(task.labels)), NO, dtype=np.int8)
    mentioned = {known[fold(name)] for name in given.values() if fold(name) in known}
    for position, value in enumerate(values):
        value = given.get(_key(value), value)
        if value in _UNLABELLED:
            truth[position] = UNKNOWN
            continue
        for part in _split_set(value):
            name = fold(given.get(_key(part), part))
            index = known.get(name, known.get(re.sub(r"^no[nt]", "", name)))
            if index is None:
                raise DataError(
                    f"The model gives several labels at once ({', '.join(task.labels)}) and {part[:30]!r} is not one. "
                    f"Say what it means, as in --label-map '0=none,1={task.labels[0]}', or give a 0/1 column a label."
                )
            mentioned.add(index)
            truth[position, index] = YES if name in known else NO
    if mentioned:
        truth[:, [index not in mentioned for index in range(len(task.labels))]] = UNKNOWN
    return truth


def _name_rows(lines: Sequence[int]) -> str:
    more = f" and {len(lines) - 10} more" if len(lines) > 10 else ""
    return f"row{'s' * (len(lines) > 1)} {', '.join(map(str, lines[:10]))}{more}"
