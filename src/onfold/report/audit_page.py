"""report.html"""

from itertools import chain, islice, zip_longest
from typing import Any

import numpy as np
from markupsafe import Markup

from onfold.auditing.folder import Audit
from onfold.auditing.records import CLEAN, TARGET, TRANSFER, UNDEFENDED, Record
from onfold.auditing.summary import group
from onfold.core.texts import fields
from onfold.report import page, wording

_EXAMPLES = 12
_CONTEXT = 120


def render_audit(audit: Audit) -> str:
    summary = audit.summary
    return page.render(
        "audit.html",
        summary=summary,
        guarded="undefended" in summary,
        verdict=wording.verdict(summary),
        bars=wording.comparison_rows(summary),
        findings=wording.findings(summary),
        budget_chart=_budget_chart(audit),
        suspicion_chart=_suspicion_chart(audit.records),
        examples=[(record, _pieces(record)) for record in _examples(audit.records)],
        family_title=wording.family_title,
    )


def _budget_chart(audit: Audit) -> Markup:
    axes = page.new_chart("queries a text, within one family of attacks", "accuracy (%)")
    sides = {UNDEFENDED: ("undefended", page.GREY, audit.summary.get("undefended"))}
    sides[TARGET] = ("guard" if sides[UNDEFENDED][2] else "model", page.BLUE, audit.summary)
    costs = {model: _queries_to_break(audit.records, model) for model in sides}
    budgets = np.geomspace(1, 2 * max([10, *chain(*costs.values())]), 80)
    for model, (name, colour, figures) in sides.items():
        if figures:
            unbroken = (np.array(costs[model])[:, None] > budgets).sum(0) / audit["rows"]
            axes.plot(
                budgets,
                100 * (figures["worst_case_accuracy"] + unbroken),
                color=colour,
                label=name,
                linewidth=1.5 if model == TARGET else 3,
            )
    axes.set(xscale="log", ylim=(0, 100))
    return page.to_svg(axes)


def _queries_to_break(records: list[Record], model: str) -> list[int]:
    """For each broken row, the fewest queries that one family spent on it. A transfer pays for its making too."""
    cascades = group(records, lambda record: (record.model, record.row, record.family))
    other = UNDEFENDED if model == TARGET else TARGET

    def until_broken(steps: list[Record]) -> list[Record]:
        outcomes = [step.outcome for step in steps]
        return steps[: outcomes.index("broken") + 1] if "broken" in outcomes else []

    fewest: dict[int, int] = {}
    for (side, row, family), cascade in cascades.items():
        if side == model and (steps := until_broken(cascade)):
            making = until_broken(cascades[other, row, family]) if steps[-1].mode == TRANSFER else []
            spent = sum(step.queries for step in steps + making)
            fewest[row] = min(spent, fewest.get(row, spent))
    return list(fewest.values())


def _suspicion_chart(records: list[Record]) -> Markup | None:
    scored = [record for record in records if record.model == TARGET and record.suspicion is not None]
    clean, attacked = ([r.suspicion or 0 for r in scored if (r.attack == CLEAN) == side] for side in (True, False))
    if not scored:
        return None
    return page.histograms({"clean": (clean, page.BLUE), "attacked": (attacked, page.ORANGE)}, "suspicion")


def _examples(records: list[Record]) -> list[Record]:
    """Each family in turn, the smallest changes first."""
    broken = [record for record in records if record.model == TARGET and record.outcome == "broken"]
    families = group(sorted(broken, key=lambda record: len(record.edits)), lambda record: record.family).values()
    by_row: dict[int, Record] = {}
    for record in filter(None, chain(*zip_longest(*families))):
        by_row.setdefault(record.row, record)
    return list(islice(by_row.values(), _EXAMPLES))


def _pieces(record: Record) -> list[tuple[str, Any]]:
    """The attacked text as (kind, text), where kind is kept, del or ins."""
    pieces, cursor, parts = [], 0, fields(record.text)
    text = parts[record.field_index]
    for start, end, replacement in record.edits:
        pieces += [("kept", text[cursor:start]), ("del", text[start:end]), ("ins", replacement)]
        cursor = end
    pieces.append(("kept", text[cursor:]))
    if len(parts) == 2:
        pieces.insert(
            *((0, ("kept", f"{parts[0]} | ")) if record.field_index else (len(pieces), ("kept", f" | {parts[1]}")))
        )
    return [(kind, _shorten(piece) if kind == "kept" else piece) for kind, piece in pieces if piece]


def _shorten(text: str) -> str:
    text = text.replace("\r", "").replace("\n", " ")
    return text if len(text) < 3 * _CONTEXT else f"{text[:_CONTEXT]} … {text[-_CONTEXT:]}"
