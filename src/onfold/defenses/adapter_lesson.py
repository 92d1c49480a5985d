"""What adapters learn from: texts whose swaps are chosen in context, against the current weights."""

from random import Random
from typing import Any, NamedTuple

import torch
from torch import Tensor

from onfold.backbones.word_gradients import sum_by_span
from onfold.core.texts import Text, fields, with_field
from onfold.defenses.in_context import Swaps
from onfold.defenses.student import Student
from onfold.lexicon.meaning import meaning_change
from onfold.lexicon.words import Span, apply_edits, change_limit, content_words, find_words, match_case, shifted

_SYNONYMS_DRAWN, _PREDICTIONS_DRAWN = 64, 24
_RANDOM_SHARE = 0.2
# Some swaps help the label, so that an odd word says nothing about it.
_FRIENDLY_SHARE = 0.25


class _Site(NamedTuple):
    """`options` are the word itself and some replacements, as the encoder would get them."""

    word: Span
    options: list[str]

    def swapped(self, option: str) -> Span:
        return self.word._replace(text=match_case(option, self.word.text))


class Lesson:
    """Each step reads texts twice: lightly swapped, and then with the swaps that this pass's gradient finds worst.

    The first texts take their swaps from `in_context`, and the others from the lexicon.
    """

    def __init__(self, student: Student, state_weight: float, in_context: list[Swaps]) -> None:
        self._student = student
        self._material = student.material
        self._state_weight = state_weight
        self._in_context = in_context
        texts = self._material.texts
        self._teacher = self._material.backbone.in_half_precision(texts).encode_all(texts)
        self._rng = Random(int(torch.randint(1 << 30, ())))
        self._spread = self._teacher.embeddings.var(0).sum().clamp(min=1e-9)
        self._synonyms: dict[str, list[str]] = {}
        self._vectors: dict[str, Tensor] = {}

    def __call__(self, rows: list[int]) -> None:
        originals = [self._material.texts[row] for row in rows]
        sites = [self._sites(row) for row in rows]
        self._embed_new([option for of_text in sites for site in of_text for option in site.options])
        starts = list(map(self._light_edits, sites))
        gradients = self._learn_from(rows, list(map(_edited, originals, starts)), attacked=False)
        worst = [
            self._worst_edits(text, of_text, sum_by_span(*gradient, shifted(start), len(fields(text)) - 1))
            for text, of_text, start, gradient in zip(originals, sites, starts, gradients, strict=True)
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
        (loss + self._state_weight * drift * (0.1 if attacked else 1)).backward()
        return list(zip(batch.tokens, torch.as_tensor(inputs[0].grad).split(batch.lengths), strict=True))

    def _sites(self, row: int) -> list[_Site]:
        sites = []
        for word in content_words(fields(self._material.texts[row])[-1]):
            key = word.text.lower()
            if row < len(self._in_context):
                swaps = self._usable(key, self._some(self._in_context[row][word.start], _PREDICTIONS_DRAWN))
            else:
                swaps = self._some(self._synonyms_of(key), _SYNONYMS_DRAWN)
            sites += [_Site(word, [key, *swaps])] if swaps else []
        return sites

    def _some(self, words: list[str], count: int) -> list[str]:
        return words if len(words) <= count else self._rng.sample(words, count)

    def _synonyms_of(self, word: str) -> list[str]:
        if word not in self._synonyms:
            material = self._material
            found = [*material.synonyms(word), *(material.neighbours.widened(word) if material.neighbours else ())]
            self._synonyms[word] = self._usable(word, list(dict.fromkeys(found)))
        return self._synonyms[word]

    def _usable(self, word: str, swaps: list[str]) -> list[str]:
        return [self._material.clean_word(swap) for swap in swaps if not meaning_change(word, swap)]

    def _embed_new(self, words: list[str]) -> None:
        if new := [word for word in dict.fromkeys(words) if word not in self._vectors]:
            self._vectors.update(zip(new, self._material.backbone.word_vectors(new), strict=True))

    def _light_edits(self, sites: list[_Site]) -> list[Span]:
        share = self._rng.choice((0, _RANDOM_SHARE))
        return [s.swapped(self._rng.choice(s.options)) if self._rng.random() < share else s.word for s in sites]

    def _worst_edits(self, text: Text, sites: list[_Site], gradients: Tensor) -> list[Span]:
        """The swaps that raise the loss most, to first order. Some of the other words get swaps that lower it."""
        ranked = []
        for number, (site, gradient) in enumerate(zip(sites, gradients, strict=True)):
            now, *effects = (torch.stack([self._vectors[option] for option in site.options]) @ gradient).tolist()
            swaps = list(zip(effects, site.options[1:], strict=True))
            (_, friendly), (effect, hostile) = min(swaps), max(swaps)
            ranked.append((effect - now, number, hostile, friendly))
        edits = [site.word for site in sites]
        budget = change_limit(len(find_words(fields(text)[-1])))
        for rank, (_, number, hostile, friendly) in enumerate(sorted(ranked, reverse=True)):
            if rank < budget or self._rng.random() < _FRIENDLY_SHARE:
                edits[number] = sites[number].swapped(hostile if rank < budget else friendly)
        return edits


def _edited(text: Text, edits: list[Span]) -> Text:
    return with_field(text, len(fields(text)) - 1, apply_edits(fields(text)[-1], edits))
