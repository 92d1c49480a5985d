"""Defend a fine-tuned text classifier against adversarial text, audit it honestly and serve it."""

import importlib
from typing import TYPE_CHECKING, Any

from onfold.core.errors import OnfoldError

if TYPE_CHECKING:
    from onfold.api import (
        Audit,
        Guard,
        Inspection,
        Prediction,
        audit,
        create_app,
        fit,
        load,
        load_audit,
        serve,
        study_geometry,
        train,
        write_card,
    )
    from onfold.experiments.run import experiment

__all__ = [
    "Audit",
    "Guard",
    "Inspection",
    "OnfoldError",
    "Prediction",
    "audit",
    "create_app",
    "experiment",
    "fit",
    "load",
    "load_audit",
    "serve",
    "study_geometry",
    "train",
    "write_card",
]


def __getattr__(name: str) -> Any:
    # Importing torch takes seconds, and `onfold --help` must not wait for it.
    if name in __all__:
        return getattr(
            importlib.import_module("onfold.experiments.run" if name == "experiment" else "onfold.api"), name
        )
    raise AttributeError(f"module 'onfold' has no attribute {name!r}")
