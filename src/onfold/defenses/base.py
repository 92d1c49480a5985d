"""What a defense is given, and the roles that it can play in a guard."""

import math
import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import regex
from torch import Tensor, nn

from onfold.backbones.backbone import Backbone, Encoded, Tap
from onfold.core.registry import Registry
from onfold.core.texts import Text, fields
from onfold.data.labels import Labelled
from onfold.defenses.in_context import Swaps, SwapsInContext
from onfold.lexicon.neighbours import Neighbours, WordNetGraph, known_synonyms
from onfold.lexicon.swaps import Synonyms
from onfold.lexicon.words import UNIT, word_key

PAIRS = 320
_FEWEST_TEXTS = 32
_WORDS_IN_CONTEXT = 120_000


@dataclass(frozen=True)
class Pair:
    """A training text and an attacked copy that the model gets wrong."""

    clean: Text
    attacked: Text


@dataclass
class Material:
    """What `fit` offers a defense. Costly parts are made on first use, once for all stages."""

    backbone: Backbone
    train: Labelled
    held_out: Labelled
    neighbours: Neighbours | None
    # Attacks training texts until it has about that many pairs.
    make_pairs: Callable[["Material", int], list[Pair]]
    # What earlier stages do to a word.
    clean_word: Callable[[str], str] = str
    in_context: SwapsInContext = field(default_factory=SwapsInContext)
    # On the clock of `time.monotonic`. A stage that can stop early does so by then.
    deadline: float = math.inf
    _encoded: dict[tuple[bool, Tap | None], Encoded] = field(default_factory=dict)

    @property
    def texts(self) -> list[Text]:
        return self.train.texts

    def changed(self, **changes: Any) -> "Material":
        """The same with other texts or another encoder. Word counts stay those of the user's own text."""
        material = replace(self, _encoded={}, **changes)
        material.backbone, material.word_counts = material.backbone.remembering(), self.word_counts
        return material

    def within(self, words: float) -> "Material":
        """The first training texts, up to about that many words. They are in random order."""
        lengths = np.cumsum([sum(part.count(" ") + 1 for part in fields(text)) for text in self.texts])
        count = max(_FEWEST_TEXTS, int(np.searchsorted(lengths, words)))
        return self if count >= len(lengths) else self.changed(train=self.train.take(range(count)))

    @property
    def seconds_left(self) -> float:
        return self.deadline - time.monotonic()

    def encoded(self, tap: Tap | None = None, held_out: bool = False) -> Encoded:
        if (held_out, tap) not in self._encoded:
            encoded = self.backbone.encode_all(self.held_out.texts if held_out else self.texts, tap)
            self._encoded[held_out, tap] = encoded
            self._encoded.setdefault((held_out, None), encoded)
        return self._encoded[held_out, tap]

    @cached_property
    def truth(self) -> np.ndarray:
        """The data's labels, or else the model's answers."""
        if self.train.is_known:
            return self.train.truth
        return self.backbone.task.decide(self.encoded().logits.cpu().numpy())

    @cached_property
    def word_counts(self) -> Counter[str]:
        return Counter(word_key(unit) for text in self.texts for part in fields(text) for unit in UNIT.findall(part))

    @cached_property
    def synonyms(self) -> Synonyms:
        return known_synonyms(self.neighbours)

    def close_synonyms(self, word: str) -> Sequence[str]:
        """The nearest words in the user's lexicon, or else in WordNet."""
        return self._graph.nearest(word)

    def farther_synonyms(self, word: str) -> Sequence[str]:
        """Up to 50 that stand for candidates never seen: the user's lexicon widened, or else WordNet."""
        return self._graph.widened(word)

    def swaps_in_context(self, seconds: float, most: int | None = None) -> list[Swaps]:
        """A masked LM's candidates for the last field of the first texts."""
        texts = [fields(text)[-1] for text in self.within(_WORDS_IN_CONTEXT).texts[:most]]
        return self.in_context(texts, self.backbone.device, seconds)

    @cached_property
    def _graph(self) -> Neighbours:
        return self.neighbours or WordNetGraph()

    @cached_property
    def pairs(self) -> list[Pair]:
        return self.make_pairs(self, PAIRS)


@dataclass(frozen=True)
class NoSettings:
    pass


class Defense(nn.Module, ABC):
    """A stage of a guard.

    It is saved as its settings, its `layout` (the JSON keyword arguments of its constructor) and its state dict.
    """

    Settings: ClassVar[type] = NoSettings

    def __init__(self, settings: Any, **layout: Any) -> None:
        super().__init__()
        self.settings = settings
        self.layout = layout

    @classmethod
    @abstractmethod
    def fit(cls, material: Material, settings: Any) -> Self: ...

    @property
    def is_random(self) -> bool:
        return False

    @property
    def departures(self) -> Sequence[str]:
        """How this stage differs from its paper. Printed beside its figures."""
        return ()

    def report(self, material: Material) -> Sequence[str]:
        """What `fit` should tell the user about this stage, once the guard is calibrated."""
        return ()


class Rewrite(NamedTuple):
    text: str
    reasons: tuple[str, ...] = ()
    flagged: bool = False


class Rewriter(Defense):
    """Changes a text before any model reads it."""

    @abstractmethod
    def rewrite(self, text: str) -> Rewrite: ...

    def works_word_by_word(self, text: str, units: Sequence[regex.Match[str]], shortest: Sequence[int]) -> bool:
        """Whether each of the text's units is rewritten into one unit, as it would be alone, whichever words are
        swapped. `shortest` is the least length that each can get. A certificate needs this promise."""
        return False


class Adapter(Defense):
    """Gives the guard an encoder of its own."""

    @abstractmethod
    def adapt(self, backbone: Backbone) -> Backbone: ...


class Voter(Defense):
    """Answers by a vote over perturbed copies of a text."""

    @abstractmethod
    def vote(self, texts: Sequence[Text], encoder: Backbone) -> Tensor:
        """(texts, labels) logits."""


class Detector(Defense):
    reason: ClassVar[str] = "far from natural text"

    @property
    def tap(self) -> Tap | None:
        """What to read inside the encoder, if the last embedding is not enough."""
        return None

    @abstractmethod
    def suspicion(self, encoded: Encoded) -> Tensor:
        """(texts,), higher for likelier attacks."""

    def calibrated(self, threshold: float) -> None:
        """Told the suspicion above which the guard flags."""


class Purifier(Defense):
    # Whether it runs only on flagged texts unless the user says otherwise.
    gated: ClassVar[bool] = False

    @abstractmethod
    def purify(self, encoded: Encoded, backbone: Backbone) -> Tensor:
        """(texts, width): the embeddings for the head to read instead."""


DEFENSES: Registry[type[Defense]] = Registry("defense", "onfold.defenses")
