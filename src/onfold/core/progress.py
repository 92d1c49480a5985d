"""Progress and notices, on standard error."""

import logging
import sys

from tqdm import tqdm

log = logging.getLogger("onfold")


def progress(description: str, total: int | None, unit: str) -> tqdm:
    """A bar that appears only once the work has proved slow, and that is sparing in a log file."""
    terminal = sys.stderr.isatty()
    return tqdm(
        desc=description, total=total, unit=unit, leave=False, miniters=0, delay=2, mininterval=0.2 if terminal else 10
    )
