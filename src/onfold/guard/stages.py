"""The fitted defenses of a guard, and how they work together."""

from dataclasses import dataclass, field
from typing import Any, TypeVar

from onfold.core.settings import OnFlag
from onfold.defenses.base import DEFENSES, Defense

D = TypeVar("D", bound=Defense)


@dataclass(frozen=True, kw_only=True)
class Policy:
    """`detector` and `purifier` name stages. An ungated purifier runs on every text."""

    detector: str | None = None
    purifier: str | None = None
    gated: bool = False
    on_flag: OnFlag = "mark"
    threshold: float = 0.0
    # The standard deviation of the suspicion of clean text.
    spread: float = 1.0


@dataclass(frozen=True)
class Stages:
    defenses: dict[str, Defense] = field(default_factory=dict)
    policy: Policy = field(default_factory=Policy)
    # What `fit` chose and why, in sentences.
    notes: tuple[str, ...] = ()
    # The manifest that these stages were read from. A changed copy starts without it.
    saved: dict[str, Any] = field(default_factory=dict, init=False, compare=False, repr=False)

    def named(self, name: str | None, role: type[D]) -> D | None:
        defense = self.defenses.get(name or "")
        return defense if isinstance(defense, role) else None

    def playing(self, role: type[D]) -> list[D]:
        return [defense for defense in self.defenses.values() if isinstance(defense, role)]

    def describe(self) -> list[dict[str, object]]:
        return [
            {"name": DEFENSES.name_of(type(stage)), "settings": vars(stage.settings)}
            for stage in self.defenses.values()
        ]
