"""A model card for a saved guard."""

from pathlib import Path

from onfold.auditing.folder import Audit
from onfold.core.errors import OutputError
from onfold.core.files import write_text
from onfold.guard import storage
from onfold.guard.guard import Guard
from onfold.report.markdown import bullets, escape, table
from onfold.report.wording import comparison_rows, findings, verdict

_OPENING = "---\nlibrary_name: onfold\npipeline_tag: text-classification\n"
_START, _END = "<!-- onfold: generated from here -->", "<!-- onfold: generated up to here -->"


def write_card(folder: Path, guard: Guard, audit: Audit) -> Path:
    """Write README.md. Whatever the user wrote outside the generated part stays."""
    if audit["model_identity"] != storage.identity(guard.backbone, guard.stages):
        raise OutputError(f"That audit is of another guard than the one in {folder}. Audit this one first.")
    path, source = folder / "README.md", guard.backbone.source
    base = f"base_model: {source}\n" if source and not Path(source).is_absolute() else ""
    existing = path.read_text("utf-8") if path.exists() else f"{_OPENING}{base}---\n\n"
    before, _, rest = existing.partition(_START)
    write_text(path, f"{before}{_START}\n{_body(guard, audit)}\n{_END}{rest.partition(_END)[2] or chr(10)}")
    return path


def _body(guard: Guard, audit: Audit) -> str:
    summary = audit.summary
    rows = ([name, *(figure.text for figure in figures)] for name, figures in comparison_rows(summary))
    lines = [
        "# An onfold guard",
        "",
        escape(f"Labels: {', '.join(guard.labels)}. Stages: {', '.join(guard.stages.defenses)}."),
        "",
        '```python\nimport onfold\n\nguard = onfold.load("FOLDER_OR_HUB_ID")\nguard(["a text"])\n```',
        "",
        "## Audit",
        "",
        escape(verdict(summary)),
        "",
        *table([f"Accuracy on {summary['rows']} texts (95% interval)", "Undefended", "Guard"], rows),
        "",
        *bullets([*findings(summary), *summary["warnings"], *summary["departures"]]),
        "",
        "## How it was fitted",
        "",
        *bullets(guard.notes),
    ]
    return "\n".join(lines)
