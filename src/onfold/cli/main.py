"""The entry point: turns a user's mistake into a message and an exit status."""

import logging
import os
import signal
import sys
from collections.abc import Sequence

from cyclopts import CycloptsError
from tqdm import tqdm

from onfold.cli.commands import app
from onfold.core.errors import OnfoldError
from onfold.core.progress import log
from onfold.core.texts import visible

MISTAKE, INTERRUPTED = 2, 130


class _Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        tqdm.write(visible(record.getMessage()), sys.stderr)


def run(arguments: Sequence[str]) -> int:
    notices = _Notices()
    log.addHandler(notices)
    log.setLevel(logging.INFO)
    try:
        return app(list(arguments), exit_on_error=False) or 0
    except CycloptsError:
        return MISTAKE
    except BrokenPipeError:
        # The reader, such as `head`, has seen enough. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except (OnfoldError, OSError) as error:
        log.error("error: %s", error)
        return MISTAKE
    except KeyboardInterrupt:
        log.error("Interrupted. Nothing was left half-written.")
        return INTERRUPTED
    finally:
        log.removeHandler(notices)


def main() -> None:
    # So that `kill` cleans up as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sys.exit(run(sys.argv[1:]))
