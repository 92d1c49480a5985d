"""The errors that a user can fix. Each message names the cause and the remedy."""

import importlib
from types import ModuleType


class OnfoldError(Exception):
    """Base of every error that onfold raises on purpose."""


class DataError(OnfoldError, ValueError):
    """A table, a text or a label cannot be used."""


class SettingsError(OnfoldError, ValueError):
    """An option is unknown or out of range."""


class ModelError(OnfoldError):
    """A model or a saved guard cannot be loaded."""


class OutputError(OnfoldError):
    """Writing here would destroy or mix with something else."""


def import_extra(module: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise OnfoldError(
            f"This needs the '{extra}' extra ({error}). In onfold's checkout, run: pip install '.[{extra}]'"
        ) from error


def first_line(error: BaseException) -> str:
    """Another library's error, short enough to quote inside ours."""
    return (str(error).strip() or type(error).__name__).splitlines()[0][:300]
