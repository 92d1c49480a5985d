"""A word-level model whose worst case over synonym swaps is exact, with the encoder as a bounded second voice."""

from collections.abc import Sequence
from functools import cached_property
from typing import Self

import numpy as np
import torch
from scipy.special import softmax
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from onfold.core.errors import SettingsError
from onfold.defenses.base import DEFENSES, Defense, Material
from onfold.geometry.reduction import principal_axes
from onfold.geometry.worst_case import Corpus, WorstCaseSettings, learn_word_scores, length_scale
from onfold.lexicon.neighbours import NeighbourTable, known_synonyms
from onfold.lexicon.swaps import Synonyms
from onfold.lexicon.words import STOP_WORDS, UNIT, change_limit, word_key

_FEATURES = 128
_MAX_WORDS = 400
_MAX_OPTIONS = 112
MAX_LABELS = 32


@DEFENSES.register("word-model")
class WordModel(Defense):
    """logits = Σ scores of words + bias + `bound` × the encoder's probabilities.

    The encoder can move a margin by at most `bound`, so it is spared where the words' margin is larger, and an
    answer is certified where their worst-case margin is.
    """

    Settings = WorstCaseSettings
    scores: Tensor
    bias: Tensor
    bound: Tensor

    def __init__(
        self, settings: WorstCaseSettings, words: list[str], classes: int, lexicon: dict[str, list[str]]
    ) -> None:
        super().__init__(settings, words=words, classes=classes, lexicon=lexicon)
        self._index = {word: number for number, word in enumerate(words)}
        self.synonyms: Synonyms = known_synonyms(NeighbourTable(lexicon))
        self.register_buffer("scores", torch.zeros(len(words), classes))
        self.register_buffer("bias", torch.zeros(classes))
        self.register_buffer("bound", torch.zeros(()))

    @staticmethod
    def obstacle(material: Material) -> str | None:
        """Why a sum over words cannot serve here, if it cannot."""
        task = material.backbone.task
        if task.multi_label or len(task.labels) > MAX_LABELS:
            return f"it needs a model that gives one label out of at most {MAX_LABELS}"
        return (
            None
            if all(isinstance(text, str) for text in material.texts)
            else "it cannot relate the two texts of a pair"
        )

    @classmethod
    def fit(cls, material: Material, settings: WorstCaseSettings) -> Self:
        if obstacle := cls.obstacle(material):
            raise SettingsError(f"word-model does not apply: {obstacle}. Leave it out of --defense.")
        words, corpus = _corpus(material)
        neighbours, classes = material.neighbours, len(material.backbone.task.labels)
        lexicon = {word: neighbours.nearest(word) for word in neighbours.words} if neighbours else {}
        model = cls(settings, words, classes, lexicon)
        model.scores, model.bias = learn_word_scores(corpus, classes, settings)
        return model

    @property
    def scope(self) -> str:
        """What a certificate covers."""
        source = "WordNet synonyms" + (
            ", or nearest neighbours in the fitted lexicon," if self.layout["lexicon"] else ""
        )
        return (
            f"swaps of up to 30% of a text's words (10% past 100 words, rounded up) for {source} as lemmas or "
            "inflected; stop words are not swapped"
        )

    def unit_scores(self, units: Sequence[str]) -> np.ndarray:
        """(units, classes). An unknown word scores nothing."""
        return self._table[[self._index.get(word_key(unit), 0) for unit in units]]

    def total(self, unit_scores: np.ndarray) -> np.ndarray:
        return unit_scores.sum(0) * length_scale(len(unit_scores)) + self._bias

    def logits(self, texts: Sequence[str]) -> np.ndarray:
        return np.array([self.total(self.unit_scores(UNIT.findall(text))) for text in texts]).reshape(
            -1, len(self.bias)
        )

    def is_sure(self, logits: np.ndarray) -> np.ndarray:
        return np.diff(np.sort(logits)[:, -2:])[:, 0] > float(self.bound)

    def combine(self, logits: np.ndarray, encoder_logits: np.ndarray) -> np.ndarray:
        return logits + float(self.bound) * softmax(encoder_logits, axis=-1)

    @cached_property
    def _table(self) -> np.ndarray:
        return self.scores.cpu().double().numpy()

    @cached_property
    def _bias(self) -> np.ndarray:
        return self.bias.cpu().double().numpy()


def _corpus(material: Material) -> tuple[list[str], Corpus]:
    index = {"": 0}

    def numbers(words: Sequence[str]) -> Tensor:
        return torch.tensor([index.setdefault(word, len(index)) for word in words], dtype=torch.long)

    units = [[word_key(unit) for unit in UNIT.findall(str(text))][:_MAX_WORDS] for text in material.texts]
    texts = pad_sequence([numbers(words or [""]) for words in units], batch_first=True)
    seen = list(index)
    certified: list[Tensor] = []
    wide: list[Tensor] = []
    for word in seen:
        fixed = word in STOP_WORDS or not word
        synonyms = () if fixed else material.synonyms(word)
        farther = () if fixed else material.farther_synonyms(word)
        for options, found in ((certified, synonyms), (wide, [*synonyms[: _MAX_OPTIONS // 2], *farther])):
            keys = dict.fromkeys([word, *(word_key(material.clean_word(option)) for option in found)])
            options.append(numbers(list(keys)[:_MAX_OPTIONS]))
    vectors = material.backbone.word_directions(list(index)).cpu()
    variances, axes = (part[..., :_FEATURES] for part in principal_axes(vectors))
    corpus = Corpus(
        texts,
        torch.tensor(material.truth.argmax(1)),
        torch.tensor([change_limit(len(words)) for words in units]),
        [_pad_with_self(certified), _pad_with_self(wide)],
        vectors @ axes / variances.mean().sqrt() / 4,
    )
    return list(index), corpus


def _pad_with_self(options: list[Tensor]) -> Tensor:
    padded = pad_sequence(options, batch_first=True, padding_value=-1)
    return torch.where(padded < 0, padded[:, :1], padded)
