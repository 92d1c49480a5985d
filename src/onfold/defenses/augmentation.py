"""Adversarial data augmentation: attack the training texts once, and train on them together with the attacks."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from onfold.core.settings import Count
from onfold.defenses.base import DEFENSES, Material
from onfold.defenses.retrained import Retrained, RetrainSettings
from onfold.defenses.student import Student


@dataclass(frozen=True, kw_only=True)
class AugmentationSettings(RetrainSettings):
    attacked_texts: Count = 2000


@DEFENSES.register("augmentation")
class Augmentation(Retrained):
    Settings = AugmentationSettings

    @property
    def departures(self) -> Sequence[str]:
        count = self.settings.attacked_texts
        return [f"Augmentation adds up to about {count:,} texts from the fast WordNet attack to the training data."]

    def training_material(self, material: Material) -> Material:
        pairs = material.make_pairs(material, self.settings.attacked_texts)
        row_of = {text: row for row, text in enumerate(material.texts)}
        rows = [*range(len(material.texts)), *(row_of[pair.clean] for pair in pairs)]
        labelled = replace(material.train, truth=material.truth).take(rows)
        return material.changed(train=replace(labelled, texts=[*material.texts, *(pair.attacked for pair in pairs)]))

    def learn(self, student: Student, rows: list[int]) -> None:
        batch = student.batch(rows)
        student.loss(student.logits(batch), batch).backward()
