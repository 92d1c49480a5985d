"""Reading text, and writes that either finish or leave the earlier output as it was."""

import gzip
import io
import json
import os
import shutil
import sys
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from onfold.core.errors import DataError, OutputError

PathLike = str | os.PathLike[str]
_PARTIAL = ".onfold-partial-"


@contextmanager
def open_text(source: str) -> Iterator[TextIO]:
    opener: Any = gzip.open if source.lower().endswith(".gz") else open
    try:
        if source == "-":
            yield io.TextIOWrapper(sys.stdin.buffer, encoding="utf-8-sig", newline="")
        else:
            with opener(source, "rt", encoding="utf-8-sig", newline="") as stream:
                yield stream
    except UnicodeDecodeError as error:
        raise DataError(f"{source} is not UTF-8 text. Save it as UTF-8 ('CSV UTF-8' in Excel).") from error
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise DataError(f"{source} is not a whole gzip file ({error}). Copy or compress it again.") from error


@contextmanager
def staged(path: Path) -> Iterator[Path]:
    """Yield a free name at which to build a file or a folder, then rename it to `path` in one step."""
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{_PARTIAL}{uuid.uuid4().hex[:12]}")
    try:
        yield partial
        if path.is_file():
            shutil.copymode(path, partial)
        partial.replace(path)
    finally:
        if partial.is_dir():
            shutil.rmtree(partial)
        partial.unlink(missing_ok=True)


@contextmanager
def atomic_text(path: Path) -> Iterator[TextIO]:
    if path.is_dir():
        raise OutputError(f"{path} is a folder. Give the name of a file.")
    if path.exists() and not path.is_file():
        # A pipe or a device such as /dev/null must be written to, not replaced.
        with path.open("w", encoding="utf-8", newline="") as stream:
            yield stream
        return
    with staged(path) as partial, partial.open("w", encoding="utf-8", newline="") as stream:
        yield stream
        stream.flush()
        os.fsync(stream.fileno())


def write_text(path: Path, text: str) -> None:
    with atomic_text(path) as stream:
        stream.write(text)


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2, allow_nan=False) + "\n")


def check_folder(folder: Path, marker: str | None = None) -> None:
    """Refuse a folder that cannot be written, or that holds files but not the `marker` that this command leaves."""
    existing = next(path for path in (folder.resolve(), *folder.resolve().parents) if path.exists())
    if not existing.is_dir():
        raise OutputError(f"{existing} is a file, so {folder} cannot be a folder. Choose another --out.")
    if not os.access(existing, os.W_OK):
        raise OutputError(f"{existing} is not writable. Choose another --out.")
    if not folder.exists() or (marker and _is_ours(folder / marker)):
        return
    if any(not entry.name.startswith(_PARTIAL) for entry in folder.iterdir()):
        raise OutputError(f"{folder} holds files that this command will not replace. Choose a new or empty --out.")


def _is_ours(marker: Path) -> bool:
    # By the opening bytes, so that a damaged output of ours can still be replaced.
    return marker.is_file() and b'"format": "onfold-' in marker.read_bytes()[:100]
