"""A grid's figures as Markdown, CSV, LaTeX, HTML and JSON. Its names are plain, and all other text is escaped."""

import csv
import io
import json
import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from onfold.core.texts import visible
from onfold.report import markdown as md
from onfold.report.page import render
from onfold.report.wording import Figure

Results = dict[str, Any]

_COLUMNS = "model data defense seed measure rows value low high undefended reported adaptive queries".split()  # noqa: SIM905
_METHOD = (
    "Accuracy with 95% intervals. Several seeds are averaged, and keep the interval of one. A naive attack can rate "
    "a defense that does nothing as robust."
)
_LATEX = {"\\": "textbackslash", "~": "textasciitilde", "^": "textasciicircum", "<": "textless", ">": "textgreater"}


@dataclass(frozen=True)
class Entry:
    text: str
    figure: Figure | None = None
    link: str | None = None


@dataclass(frozen=True)
class Table:
    caption: str
    headings: list[str]
    rows: list[list[Entry]]

    @property
    def texts(self) -> list[list[str]]:
        return [[entry.text for entry in row] for row in self.rows]


def tables(results: Results) -> list[Table]:
    """One for each model and data set, with a row for each defense."""
    nested: Any = defaultdict(lambda: defaultdict(lambda: defaultdict(list)))
    for figure in results["figures"]:
        nested[f"{figure['model']} on {figure['data']}"][figure["defense"]][figure["measure"]].append(figure)
    return [_table(caption, defenses) for caption, defenses in nested.items()]


def _table(caption: str, defenses: dict[str, dict[str, list[Results]]]) -> Table:
    headings, rows = ["Defense"], [[Entry(name)] for name in defenses]
    for measure in dict.fromkeys(measure for measures in defenses.values() for measure in measures):
        column = [measures.get(measure, []) for measures in defenses.values()]
        firsts = [seeds[0] for seeds in column if seeds]
        most = max(first["rows"] for first in firsts)
        kind = {True: "adaptive, ", False: "naive, ", None: ""}[firsts[0].get("adaptive")]
        entries = {f"{measure} ({kind}{most:,} rows)": [_ours(seeds, most) for seeds in column]}
        if any(first["reported"] is not None for first in firsts):
            entries = {f"{measure} (reported)": list(map(_reported, column))} | entries
        headings += entries
        for row, *of_row in zip(rows, *entries.values(), strict=True):
            row += of_row
    return Table(caption, headings, rows)


def _ours(seeds: list[Results], usual_rows: int) -> Entry:
    if not seeds or "low" not in seeds[0]:
        return Entry(f"{fmean(seed['value'] for seed in seeds):.3g}" if seeds else "")
    value, low, high = (fmean(seed[key] for seed in seeds) for key in ("value", "low", "high"))
    figure, rows = Figure(value, (low, high)), seeds[0]["rows"]
    return Entry(figure.text + f", {rows} rows" * (rows != usual_rows), figure, seeds[0].get("report"))


def _reported(seeds: list[Results]) -> Entry:
    value = seeds[0]["reported"] if seeds else None
    return Entry("" if value is None else f"{value:.1%}" if "low" in seeds[0] else f"{value:.4g}")


def _notes(results: Results) -> list[str]:
    studies = [f"{study['model']} on {study['data']}: {study['conclusion']}" for study in results["studies"]]
    return [_METHOD, *studies, *results["departures"]]


def markdown(results: Results) -> str:
    lines = [f"# {md.escape(results['title'])}"]
    for table in tables(results):
        lines += ["", f"## {md.escape(table.caption)}", "", *md.table(table.headings, table.texts)]
    return "\n".join([*lines, "", *md.bullets(_notes(results)), ""])


def latex(results: Results) -> str:
    def escape(text: str) -> str:
        def spell(match: re.Match[str]) -> str:
            return f"\\{_LATEX[match[0]]}{{}}" if match[0] in _LATEX else f"\\{match[0]}"

        return re.sub(r"[\\~^<>&%$#_{}]", spell, visible(text)).replace("²", "$^2$")

    lines = ["% Needs \\usepackage{booktabs}."]
    for table in tables(results):
        head, *body = (" & ".join(map(escape, row)) + r" \\" for row in (table.headings, *table.texts))
        caption = escape(" ".join([f"{results['title']}: {table.caption}.", *_notes(results)]))
        lines += [r"\begin{table*}", r"\centering", rf"\begin{{tabular}}{{l{'r' * (len(table.headings) - 1)}}}"]
        lines += [r"\toprule", head, r"\midrule", *body, r"\bottomrule", r"\end{tabular}"]
        lines += [rf"\caption{{{caption}}}", r"\end{table*}", ""]
    return "\n".join(lines)


def comma_separated(results: Results) -> str:
    writer = csv.DictWriter(stream := io.StringIO(), _COLUMNS, extrasaction="ignore")
    writer.writeheader()
    writer.writerows(results["figures"])
    return stream.getvalue()


def html(results: Results) -> str:
    return render("grid.html", results=results, tables=tables(results), method=_METHOD)


FORMATS: dict[str, Callable[[Results], str]] = {
    "md": markdown,
    "csv": comma_separated,
    "tex": latex,
    "html": html,
    "json": lambda results: json.dumps(results, indent=1) + "\n",
}
