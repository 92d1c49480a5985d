"""`--defense auto`: which stages earn their place."""

from typing import Any

from onfold.core.settings import FitSettings
from onfold.defenses.base import Material
from onfold.fitting.workbench import Workbench


class Chooser:
    def __init__(self, material: Material, settings: FitSettings) -> None:
        pass

    def consider(self, bench: Workbench, name: str, stage_settings: Any) -> Workbench:
        return bench
