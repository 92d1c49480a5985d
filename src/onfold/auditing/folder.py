"""An audit on disk. Finished chunks are kept under parts/ until the last is done, so a run can resume."""

import json
import shutil
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from onfold.auditing.records import Record
from onfold.core.errors import OutputError, first_line
from onfold.core.files import atomic_text, check_folder, write_json

RUN, RECORDS, SUMMARY, REPORT = "run.json", "records.jsonl", "summary.json", "report.html"
FORMAT_VERSION = 1


@dataclass(frozen=True)
class Audit:
    """`audit["clean_accuracy"]` reads the summary."""

    summary: dict[str, Any]
    records: list[Record]

    def __getitem__(self, key: str) -> Any:
        return self.summary[key]

    def __repr__(self) -> str:
        figures = (f"{key}={self[key]:.3g}" for key in ("rows", "clean_accuracy", "worst_case_accuracy"))
        return f"Audit({', '.join(figures)})"


class AuditFolder:
    def __init__(self, path: Path) -> None:
        self.path = path

    def begin(self, run: dict[str, Any]) -> None:
        """Claim the folder, or check that it holds this same audit."""
        check_folder(self.path, RUN)
        if not (self.path / RUN).exists():
            write_json(self.path / RUN, run)
            return
        before, now = ({**r["settings"], **r["identity"]} for r in (self._read_json(RUN), json.loads(json.dumps(run))))
        if changed := [key for key in now if key in before and before[key] != now[key]]:
            raise OutputError(
                f"{self.path} holds an audit with different settings ({', '.join(changed)}). "
                "Use the same ones to resume it, or choose another --out."
            )

    def finished(self) -> list[Record] | None:
        return self._read_records(RECORDS) if (self.path / RECORDS).exists() else None

    def chunk(self, number: int) -> list[Record] | None:
        return self._read_records(_part(number)) if (self.path / _part(number)).exists() else None

    def save_chunk(self, number: int, records: Iterable[Record]) -> None:
        self._write_records(_part(number), records)

    def finish(self, audit: Audit) -> None:
        self._write_records(RECORDS, audit.records)
        write_json(self.path / SUMMARY, audit.summary)
        shutil.rmtree(self.path / "parts", ignore_errors=True)

    def load(self) -> Audit:
        if not (self.path / SUMMARY).exists():
            raise OutputError(f"{self.path} holds no finished audit. Run `onfold audit` with it as --out.")
        return Audit(self._read_json(SUMMARY), self._read_records(RECORDS))

    def _read_json(self, name: str) -> dict[str, Any]:
        try:
            content = json.loads((self.path / name).read_bytes())
            version = int(content["format_version"])
        except (ValueError, KeyError, TypeError) as error:
            raise self._damaged(name, error) from error
        if version > FORMAT_VERSION:
            raise OutputError(f"{self.path} has format version {version}, from a later release. Upgrade onfold.")
        return content

    def _read_records(self, name: str) -> list[Record]:
        try:
            return [Record(**json.loads(line)) for line in (self.path / name).read_bytes().splitlines()]
        except (OSError, ValueError, TypeError) as error:
            raise self._damaged(name, error) from error

    def _write_records(self, name: str, records: Iterable[Record]) -> None:
        with atomic_text(self.path / name) as stream:
            stream.writelines(json.dumps(vars(record)) + "\n" for record in records)

    def _damaged(self, name: str, error: Exception) -> OutputError:
        return OutputError(f"{self.path / name} is damaged ({first_line(error)}). Delete it and run the audit again.")


def _part(number: int) -> str:
    return f"parts/{number:05}.jsonl"
