"""`--defense auto`: which of its stages the data can bear."""

from typing import Any

from onfold.core.errors import OnfoldError
from onfold.defenses.base import DEFENSES, Detector
from onfold.fitting.workbench import Workbench

STAGES = ("repair", "windows")
DETECTOR = "token-probe"

_DETECTOR_TEXTS = 1000
# On a small sample one or two changed answers are chance, yet already more than half a point.
_CHANCE_ROWS = 2


def consider(bench: Workbench, name: str, stage_settings: Any) -> Workbench:
    """The workbench with the stage or without it, and a note that says why."""
    texts, held_out = len(bench.material.texts), len(bench.material.held_out.texts)
    if issubclass(DEFENSES[name], Detector):
        if texts < _DETECTOR_TEXTS:
            return bench.noting(f"Left out {name}: it needs {_DETECTOR_TEXTS:,} texts to learn from, and has {texts}.")
        try:
            return bench.with_stage(name, stage_settings).noting(f"Kept {name}: it flags texts and changes no answer.")
        except OnfoldError as error:
            return bench.noting(f"Left out {name}. {error}")
    trial = bench.with_stage(name, stage_settings)
    effect = f"{bench.clean_drop - trial.clean_drop:+.1f} points of held-out accuracy"
    if name == "windows" and bench.settings.protect is not None:
        return trial.noting(f"Kept {name}: padding must not hide {bench.settings.protect}; {effect}.")
    if trial.clean_drop > max(bench.settings.max_clean_drop, 100 * _CHANCE_ROWS / held_out, bench.clean_drop):
        return bench.noting(f"Left out {name}: {effect} is past --max-clean-drop.")
    return trial.noting(f"Kept {name}: {effect}.")
