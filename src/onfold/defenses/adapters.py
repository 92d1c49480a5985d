"""Low-rank adapters that pull the states of attacked texts back to those of their originals."""

import copy
import math
from dataclasses import dataclass, replace
from typing import Annotated, Any, Self

import torch
from annotated_types import Interval
from torch import nn

from onfold.backbones.backbone import Backbone
from onfold.core.errors import ModelError
from onfold.core.settings import Count, Positive, Weight
from onfold.defenses.adapter_lesson import Lesson
from onfold.defenses.base import DEFENSES, Adapter, Material
from onfold.defenses.student import Student

_BATCH_TEXTS, _BATCH_TOKENS = 32, 1800
_MAX_EPOCHS = 6
# Each new text must first be embedded, so past this a second epoch is the better use of time.
_MAX_WORDS = 400_000
_WORDS_A_TOKEN = 0.8
_ASKING_TIME_SHARE = 0.25


@dataclass(frozen=True, kw_only=True)
class AdapterSettings:
    adapter_rank: Count = 32
    adapter_rate: Positive = 2e-3
    adapter_tokens: Count = 800_000
    state_weight: Weight = 1.0
    # Of the texts, at most this share is swapped by a masked LM, and the rest by the lexicon.
    masked_share: Annotated[float, Interval(ge=0, le=1)] = 0.35


@DEFENSES.register("adapters")
class Adapters(Adapter):
    """Merged into a copy of the model, so they cost nothing at inference and the original is untouched."""

    Settings = AdapterSettings

    def __init__(self, settings: AdapterSettings, shapes: dict[str, list[int]]) -> None:
        """`shapes` maps the number of each adapted linear map, in the model's order, to its weight's shape."""
        super().__init__(settings, shapes=shapes)
        rank = settings.adapter_rank
        self.up = nn.ParameterDict({key: torch.zeros(rows, rank) for key, (rows, _) in shapes.items()})
        self.down = nn.ParameterDict({key: torch.zeros(rank, columns) for key, (_, columns) in shapes.items()})

    @classmethod
    def fit(cls, material: Material, settings: AdapterSettings) -> Self:
        import peft

        if not material.backbone.tokenize.has_spans:
            raise ModelError("adapters need a tokenizer that reports offsets. Leave them out of --defense.")
        student = Student(material.within(min(_MAX_WORDS, settings.adapter_tokens * _WORDS_A_TOKEN)))
        model, maps = student.model, _linear_maps(student.model)
        transposed = not isinstance(next(iter(maps.values())), nn.Linear)
        rank = settings.adapter_rank
        config = peft.LoraConfig(r=rank, lora_alpha=rank, target_modules=list(maps), fan_in_fan_out=transposed)
        peft.inject_adapter_in_model(config, model).eval()
        length = sum(len(text.ids) for text in student.tokens)
        epochs = min(_MAX_EPOCHS, settings.adapter_tokens / length)
        size = min(_BATCH_TEXTS, math.ceil(_BATCH_TOKENS * len(student.tokens) / length))
        masked = int(settings.masked_share * len(student.tokens))
        in_context = material.swaps_in_context(_ASKING_TIME_SHARE * material.seconds_left, masked) if masked else []
        done = student.train(Lesson(student, settings.state_weight, in_context), epochs, settings.adapter_rate, size)
        settings = settings if done == 1 else replace(settings, adapter_tokens=math.ceil(done * epochs * length))
        adapters = cls(settings, {str(number): list(layer.weight.shape) for number, layer in enumerate(maps.values())})
        for number, name in enumerate(maps):
            layer = model.get_submodule(name)
            up, down = layer.lora_B["default"].weight.detach(), layer.lora_A["default"].weight.detach()
            adapters.up[str(number)].data, adapters.down[str(number)].data = (
                (down.T, up.T) if transposed else (up, down)
            )
        return adapters

    def weakened(self, strength: float) -> Self:
        """Part of the way from the user's model, which keeps more of its clean accuracy."""
        weaker = copy.deepcopy(self)
        for up in weaker.up.values():
            up.data *= strength
        return weaker

    @torch.no_grad()
    def adapt(self, backbone: Backbone) -> Backbone:
        model = copy.deepcopy(backbone.model)
        for number, layer in enumerate(_linear_maps(model).values()):
            layer.weight += (self.up[str(number)] @ self.down[str(number)]).to(layer.weight)
        return Backbone(model, backbone.tokenizer)


def _linear_maps(model: Any) -> dict[str, Any]:
    """The encoder's linear maps. GPT-2 calls its own Conv1D."""
    inside = set(model.base_model.modules())
    return {
        name: module
        for name, module in model.named_modules()
        if module in inside and type(module).__name__ in ("Linear", "Conv1D")
    }
