"""A word-level model whose worst case over synonym swaps is exact, with the encoder as a bounded second voice."""

from collections.abc import Sequence
from functools import cached_property
from typing import Self

import numpy as np
import torch
from scipy.special import softmax
from torch import Tensor

from onfold.core.errors import SettingsError
from onfold.defenses.base import DEFENSES, Defense, Material
from onfold.defenses.word_corpus import make_corpus
from onfold.geometry.worst_case import WorstCaseSettings, learn_word_scores, length_scale
from onfold.lexicon.neighbours import NeighbourTable, known_synonyms
from onfold.lexicon.swaps import Synonyms
from onfold.lexicon.words import UNIT, word_key

# The factor on the encoder's logits. An adapted encoder is less sure than it is right, and would need a wider bound.
_SHARPNESS = 2.0
_TRAINING_WORDS = 4_000_000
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
        self,
        settings: WorstCaseSettings,
        words: list[str],
        classes: int,
        lexicon: dict[str, list[str]],
        sharpness: float = 1.0,
    ) -> None:
        super().__init__(settings, words=words, classes=classes, lexicon=lexicon, sharpness=sharpness)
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
        words, corpus = make_corpus(material.within(_TRAINING_WORDS), with_masked_lm=settings.masked_weight > 0)
        neighbours, classes = material.neighbours, len(material.backbone.task.labels)
        lexicon = neighbours.table() if neighbours else {}
        model = cls(settings, words, classes, lexicon, _SHARPNESS)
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

    def is_sure(self, logits: np.ndarray, bound: float | None = None) -> np.ndarray:
        return np.diff(np.sort(logits)[:, -2:])[:, 0] > (bound or float(self.bound))

    def combine(self, logits: np.ndarray, encoder_logits: np.ndarray, bound: float | None = None) -> np.ndarray:
        """Where the encoder is spared it is taken to agree, so that a score does not fall as the words grow surer."""
        agreement = np.eye(logits.shape[1])[logits.argmax(1)]
        opinion = softmax(self.layout["sharpness"] * encoder_logits, axis=-1)
        return logits + (bound or float(self.bound)) * np.where(
            self.is_sure(logits, bound)[:, None], agreement, opinion
        )

    def with_bound(self, bound: float, scale: float = 1.0) -> Self:
        """A copy. `scale` multiplies its logits, and so changes no answer."""
        model = type(self)(self.settings, **self.layout)
        model.scores, model.bias = self.scores * scale, self.bias * scale
        model.bound.fill_(bound * scale)
        return model

    @cached_property
    def _table(self) -> np.ndarray:
        return self.scores.cpu().double().numpy()

    @cached_property
    def _bias(self) -> np.ndarray:
        return self.bias.cpu().double().numpy()
