"""`onfold demo`: the public DistilBERT SST-2 model, on a bundled sample.

A language model wrote and labelled the sentences of sample.tsv for this project.
"""

from importlib.resources import as_file, files
from pathlib import Path

from onfold import api
from onfold.core.files import check_folder
from onfold.core.progress import log
from onfold.core.settings import TableSettings
from onfold.data.tables import read_rows
from onfold.guard.storage import MANIFEST

MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
_AUDITED = 60


def run_demo(out: Path, device: str) -> api.Audit:
    check_folder(out / "guard", MANIFEST)
    with as_file(files(__name__) / "sample.tsv") as path:
        rows = [row.cells for row in read_rows(path, TableSettings())]
    log.info("Fitting a guard for %s on %d sentences.", MODEL, len(rows) - _AUDITED)
    guard = api.fit(MODEL, rows[_AUDITED:], device=device)
    for note in guard.notes:
        log.info("  %s", note)
    guard.save(out / "guard")
    log.info("Attacking the guard and the undefended model on %d other sentences, with the quick suite.", _AUDITED)
    return api.audit(guard, rows[:_AUDITED], out=out / "audit", suite="quick", device=device)
