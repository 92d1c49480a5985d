"""Low-rank adapters that pull the states of attacked texts back to those of their originals."""

import copy
import math
from dataclasses import dataclass, replace
from random import Random
from typing import Any, Self

import torch
from torch import Tensor, nn

from onfold.backbones.backbone import Backbone
from onfold.backbones.word_gradients import sum_by_span
from onfold.core.errors import ModelError
from onfold.core.settings import Count, Positive, Weight
from onfold.core.texts import Text, fields, with_field
from onfold.defenses.base import DEFENSES, Adapter, Material
from onfold.defenses.student import Student
from onfold.lexicon.meaning import meaning_change
from onfold.lexicon.words import STOP_WORDS, Span, apply_edits, change_limit, find_words, match_case, shifted

_BATCH_TEXTS, _BATCH_TOKENS = 32, 1800
_MAX_EPOCHS = 6
_WORDS_A_TOKEN = 0.8
_OPTIONS_DRAWN = 64
# Some swaps help the label, so that an odd word says nothing about it.
_FRIENDLY_SHARE = 0.25


@dataclass(frozen=True, kw_only=True)
class AdapterSettings:
    adapter_rank: Count = 32
    adapter_rate: Positive = 2e-3
    adapter_tokens: Count = 500_000
    state_weight: Weight = 1.0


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
        student = Student(material.within(settings.adapter_tokens * _WORDS_A_TOKEN))
        model, maps = student.model, _linear_maps(student.model)
        transposed = not isinstance(next(iter(maps.values())), nn.Linear)
        rank = settings.adapter_rank
        config = peft.LoraConfig(r=rank, lora_alpha=rank, target_modules=list(maps), fan_in_fan_out=transposed)
        peft.inject_adapter_in_model(config, model).eval()
        length = sum(len(text.ids) for text in student.tokens)
        epochs = min(_MAX_EPOCHS, settings.adapter_tokens / length)
        size = min(_BATCH_TEXTS, math.ceil(_BATCH_TOKENS * len(student.tokens) / length))
        done = student.train(_Lesson(student, settings), epochs, settings.adapter_rate, size)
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


class _Lesson:
    """Each step reads texts twice: lightly swapped, and then with the swaps that this pass's gradient finds worst."""

    def __init__(self, student: Student, settings: AdapterSettings) -> None:
        self._student = student
        self._material = student.material
        self._backbone = student.material.backbone
        self._settings = settings
        self._teacher = student.material.encoded()
        self._rng = Random(int(torch.randint(1 << 30, ())))
        self._spread = self._teacher.embeddings.var(0).sum().clamp(min=1e-9)
        self._options: dict[str, tuple[list[str], Tensor]] = {}

    def __call__(self, rows: list[int]) -> None:
        originals = [self._material.texts[row] for row in rows]
        sites = [self._sites(text) for text in originals]
        starts = [self._random_edits(words) if self._rng.random() < 0.5 else words for words in sites]
        gradients = self._learn_from(rows, list(map(_edited, originals, starts)), attacked=False)
        worst = [
            self._worst_edits(text, words, sum_by_span(*gradient, shifted(start), len(fields(text)) - 1))
            for text, words, start, gradient in zip(originals, sites, starts, gradients, strict=True)
        ]
        self._learn_from(rows, list(map(_edited, originals, worst)), attacked=True)

    def _learn_from(self, rows: list[int], texts: list[Text], attacked: bool) -> list[tuple[Any, Tensor]]:
        """Add the loss's gradient to the adapters', and return each text's tokens with the loss's gradient at them."""
        student = self._student
        batch = student.batch(rows, texts, spans=True)
        inputs: list[Tensor] = []

        def watch(states: Tensor) -> Tensor:
            inputs.append(states.detach().requires_grad_())
            return inputs[0]

        embeddings = student.embed(batch, watch)
        loss = student.loss(student.head(embeddings), batch)
        drift = (embeddings - self._teacher.embeddings[rows]).square().sum(1).mean() / self._spread
        (loss + self._settings.state_weight * drift * (0.1 if attacked else 1)).backward()
        return list(zip(batch.tokens, torch.as_tensor(inputs[0].grad).split(batch.lengths), strict=True))

    def _sites(self, text: Text) -> list[Span]:
        words = find_words(fields(text)[-1])
        return [word for word in words if word.text.lower() not in STOP_WORDS and self._swaps(word.text)[0][1:]]

    def _swaps(self, word: str) -> tuple[list[str], Tensor]:
        """The word itself and its replacements, as the encoder would get them, with their embeddings."""
        key, material = word.lower(), self._material
        if key not in self._options:
            found = dict.fromkeys(
                [*material.synonyms(key), *(material.neighbours.widened(key) if material.neighbours else ())]
            )
            options = [key, *(material.clean_word(other) for other in found if not meaning_change(key, other))]
            self._options[key] = options, self._backbone.word_vectors(options).half()
        return self._options[key]

    def _random_edits(self, sites: list[Span]) -> list[Span]:
        def draw(word: Span) -> Span:
            return word._replace(text=match_case(self._rng.choice(self._swaps(word.text)[0]), word.text))

        return [draw(word) if self._rng.random() < 0.2 else word for word in sites]

    def _worst_edits(self, text: Text, sites: list[Span], gradients: Tensor) -> list[Span]:
        """The swaps that raise the loss most, to first order. Some of the other words get swaps that lower it."""
        ranked = []
        for number, (word, gradient) in enumerate(zip(sites, gradients, strict=True)):
            options, vectors = self._swaps(word.text)
            drawn = self._rng.sample(range(1, len(options)), min(_OPTIONS_DRAWN, len(options) - 1))
            now, *effects = (vectors[[0, *drawn]].float() @ gradient).tolist()
            (_, friendly), (effect, hostile) = (pick(zip(effects, drawn, strict=True)) for pick in (min, max))
            ranked.append((effect - now, number, options[hostile], options[friendly]))
        edits = list(sites)
        budget = change_limit(len(find_words(fields(text)[-1])))
        for rank, (_, number, hostile_word, friendly_word) in enumerate(sorted(ranked, reverse=True)):
            if rank < budget or self._rng.random() < _FRIENDLY_SHARE:
                chosen = hostile_word if rank < budget else friendly_word
                edits[number] = sites[number]._replace(text=match_case(chosen, sites[number].text))
        return edits


def _edited(text: Text, edits: list[Span]) -> Text:
    return with_field(text, len(fields(text)) - 1, apply_edits(fields(text)[-1], edits))
