"""Results in the terminal."""

from collections.abc import Iterable
from pathlib import Path

from rich.console import Console
from rich.table import Table

from onfold.auditing.folder import REPORT, Audit
from onfold.core.texts import visible
from onfold.report.wording import comparison_rows, findings, verdict


def show_lines(lines: Iterable[str]) -> None:
    for line in lines:
        print(visible(line))


def show_audit(audit: Audit, folder: Path) -> None:
    summary = audit.summary
    headings = ("Undefended", "Guard") if "undefended" in summary else ("Model",)
    table = Table(f"Accuracy on {summary['rows']} texts (95% interval)", *headings)
    for name, figures in comparison_rows(summary):
        table.add_row(name, *(figure.text for figure in figures))
    Console(markup=False, emoji=False, highlight=False).print(table)
    show_lines([verdict(summary), *findings(summary)])
    show_lines(f"Warning: {warning}" for warning in summary["warnings"])
    show_lines(["Departures from the papers:", *(f"  {note}" for note in summary["departures"])])
    show_lines([f"Report: {folder / REPORT}"])
