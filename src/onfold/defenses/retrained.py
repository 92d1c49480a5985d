"""What the defenses that fine-tune the whole model share."""

import copy
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import nn

from onfold.backbones.backbone import Backbone
from onfold.core.settings import Count, Positive
from onfold.defenses.base import Adapter, Material
from onfold.defenses.student import Student


@dataclass(frozen=True, kw_only=True)
class RetrainSettings:
    retrain_epochs: Positive = 2
    retrain_rate: Positive = 3e-5
    retrain_batch: Count = 32


class Retrained(Adapter):
    """Holds every weight of a copy of the model. The user's own stay untouched."""

    def __init__(self, settings: Any, shapes: list[list[int]], **layout: Any) -> None:
        super().__init__(settings, shapes=shapes, **layout)
        self.weights = nn.ParameterList(torch.empty(shape) for shape in shapes)

    @classmethod
    def fit(cls, material: Material, settings: Any) -> Self:
        shapes = [list(weight.shape) for weight in material.backbone.model.parameters()]
        defense = cls(settings, shapes, **cls.prepare(material, settings)).to(material.backbone.device)
        student = Student(defense.training_material(material))
        epochs, rate, size = settings.retrain_epochs, settings.retrain_rate, settings.retrain_batch
        student.train(lambda rows: defense.learn(student, rows), epochs, rate, size)
        defense.weights = nn.ParameterList(weight.detach() for weight in student.model.parameters())
        return defense

    @classmethod
    def prepare(cls, material: Material, settings: Any) -> dict[str, Any]:
        """The rest of the layout."""
        return {}

    def training_material(self, material: Material) -> Material:
        return material

    @abstractmethod
    def learn(self, student: Student, rows: list[int]) -> None:
        """Add the gradient of these rows' loss to the student's weights."""

    @torch.no_grad()
    def adapt(self, backbone: Backbone) -> Backbone:
        model = copy.deepcopy(backbone.model)
        for weight, trained in zip(model.parameters(), self.weights, strict=True):
            weight.copy_(trained)
        return Backbone(model, backbone.tokenizer)

    def unlike_the_paper(self, name: str, *differences: str) -> Sequence[str]:
        epochs = self.settings.retrain_epochs
        training = f"trains the fine-tuned model for {epochs:g} more epoch{'s' * (epochs != 1)} without dropout"
        return [f"{name}, unlike the paper, {'; '.join([training, *filter(None, differences)])}."]
