"""From --defense and its options to stages and their roles. Mistakes surface here, before any model is loaded."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from onfold.core.errors import SettingsError
from onfold.core.settings import FitSettings, divide, field_names
from onfold.defenses.base import DEFENSES, Adapter, Detector, Purifier, Rewriter, Voter
from onfold.fitting import auto
from onfold.guard.stages import Policy

AUTO = "auto"
_ORDER = ("repair", "windows", "word-projection", "word-model", "adapters")


@dataclass(frozen=True)
class Plan:
    """Each stage's settings, in the order of fitting. `optional` are those that `auto` may leave out."""

    stages: dict[str, Any]
    policy: Policy
    optional: frozenset[str]


def make_plan(settings: FitSettings, values: Mapping[str, Any]) -> Plan:
    asked = [name.strip().lower() for name in settings.defense.split("+")]
    named = [name for name in asked if name != AUTO]
    if unknown := [name for name in named if name not in DEFENSES.names()]:
        raise SettingsError(f"Unknown defense {unknown[0]!r}. Choose from: {', '.join([AUTO, *DEFENSES.names()])}.")
    policy = _policy(named, settings)
    offered = [*auto.STAGES, *([] if policy.detector else [auto.DETECTOR])] if AUTO in asked else []
    adapters = [name for name in named if issubclass(DEFENSES[name], Adapter)]
    if len(adapters) > 1:
        raise SettingsError(f"Both {' and '.join(adapters)} train the encoder. Keep one.")
    offered = [name for name in offered if not (adapters and issubclass(DEFENSES[name], Adapter))]
    names = sorted(dict.fromkeys([*offered, *named, *filter(None, [policy.detector])]), key=_depth)
    if settings.protect is not None:
        if not any("protect" in field_names(DEFENSES[name].Settings) for name in names):
            raise SettingsError(
                f"--protect has no effect on {settings.defense}. Use --defense {settings.defense}+windows."
            )
        if "word-model" in named:
            raise SettingsError("word-model reads a text whole, so padding would hide a protected label. Leave it out.")
        values = {**values, "protect": settings.protect}
    stages = dict(zip(names, divide(values, *(DEFENSES[name].Settings for name in names)), strict=True))
    return Plan(stages, policy, frozenset(offered) - set(named))


def _depth(name: str) -> int:
    """Each stage is fitted on what the shallower ones make of the data."""
    kind = DEFENSES[name]
    if name in _ORDER:
        return _ORDER.index(name)
    return 2 if issubclass(kind, Rewriter) else 4 if issubclass(kind, Adapter) else 5


def _policy(names: list[str], settings: FitSettings) -> Policy:
    purifiers = [name for name in names if issubclass(DEFENSES[name], Purifier)]
    if len(purifiers) > 1:
        raise SettingsError(f"Both {' and '.join(purifiers)} purify. Keep one, or make the other the --detector.")
    if purifiers and (voters := [name for name in names if issubclass(DEFENSES[name], Voter)]):
        raise SettingsError(f"{voters[0]} answers by a vote, so {purifiers[0]} has no embedding to purify. Keep one.")
    detectors = {name for name in names if issubclass(DEFENSES[name], Detector) and name not in purifiers}
    if settings.detector:
        if not issubclass(DEFENSES[settings.detector], Detector):
            known = [name for name in DEFENSES.names() if issubclass(DEFENSES[name], Detector)]
            raise SettingsError(f"{settings.detector} is no detector. Set --detector to one of: {', '.join(known)}.")
        detectors.add(settings.detector.lower())
    if len(detectors) > 1:
        raise SettingsError(f"A guard has one detector. Keep one of {' and '.join(sorted(detectors))}.")
    purifier = next(iter(purifiers), None)
    detector = next(iter(detectors), purifier if purifier and issubclass(DEFENSES[purifier], Detector) else None)
    on_flag = settings.on_flag or ("purify" if purifier else "mark")
    if on_flag != "purify":
        return Policy(detector=detector, on_flag=on_flag)
    if purifier is None:
        raise SettingsError(
            f"{settings.defense} cannot purify. Add a purifier, as in --defense {settings.defense}+tmd."
        )
    gated = bool(detector and (detectors or settings.on_flag or getattr(DEFENSES[purifier], "gated", False)))
    return Policy(detector=detector, purifier=purifier, gated=gated, on_flag=on_flag)
