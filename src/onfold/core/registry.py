"""Names that users type, mapped to the things they mean."""

import importlib
import pkgutil
from collections.abc import Callable, Mapping
from importlib.metadata import entry_points
from typing import Any, Generic, TypeVar

from onfold.core.errors import SettingsError

T = TypeVar("T")

REGISTRIES: dict[str, "Registry[Any]"] = {}


class Registry(Generic[T]):
    """Filled by decorators in the modules of `package`, and in packages with an `onfold.plugins` entry point."""

    def __init__(self, kind: str, package: str) -> None:
        self.kind = kind
        self._package = package
        self._entries: dict[str, T] = {}
        self._discovered = False
        REGISTRIES[kind] = self

    def register(self, name: str) -> Callable[[T], T]:
        def add(entry: T) -> T:
            if name in self._entries:
                raise SettingsError(f"The {self.kind} name {name!r} is taken. Register yours under another.")
            self._entries[name] = entry
            return entry

        return add

    def names(self) -> list[str]:
        self._discover()
        return sorted(self._entries)

    def entries(self) -> dict[str, T]:
        self._discover()
        return dict(self._entries)

    def adopt(self, entries: Mapping[str, T]) -> None:
        """Add another process's entries, where this one lacks them."""
        self._entries = {**entries, **self.entries()}

    def name_of(self, entry: T) -> str:
        return next(name for name, known in self._entries.items() if known is entry)

    def __getitem__(self, name: str) -> T:
        self._discover()
        if name.lower() not in self._entries:
            raise SettingsError(f"Unknown {self.kind} {name!r}. Choose from: {', '.join(self.names())}.")
        return self._entries[name.lower()]

    def _discover(self) -> None:
        if self._discovered:
            return
        for module in pkgutil.iter_modules(importlib.import_module(self._package).__path__):
            importlib.import_module(f"{self._package}.{module.name}")
        for plugin in entry_points(group="onfold.plugins"):
            plugin.load()
        self._discovered = True
