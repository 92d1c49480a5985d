"""One line of records.jsonl. Everything in a summary or a report is computed from these."""

from dataclasses import dataclass, field
from typing import Any

TARGET, UNDEFENDED = "target", "undefended"
CLEAN, TRANSFER = "clean", "transfer"

# Outcomes in which an attack really ran and failed.
RESISTED = ("held", "budget_spent")


@dataclass(frozen=True, kw_only=True)
class Record:
    # The row's number in the data's file.
    row: int
    model: str
    family: str
    attack: str
    mode: str
    outcome: str
    text: Any
    label: str
    queries: int = 0
    # For a transfer, the attack that made the text.
    source: str | None = None
    adversarial: Any = None
    # [start, end, replacement] in the attacked field of `text`.
    edits: list[list[Any]] = field(default_factory=list)
    field_index: int = 0
    changed_share: float = 0.0
    marks: list[str] = field(default_factory=list)
    # About the adversarial text, or in a clean record about the original.
    predicted: str | None = None
    confidence: float | None = None
    flagged: bool = False
    suspicion: float | None = None
    # In a clean record, the answer is certified. In an attack's, it broke a certificate, which must never happen.
    certified: bool = False
    flat_scores: bool = False
    error: str | None = None
