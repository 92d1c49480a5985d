"""A user's own source of similar words: a neighbour table or word vectors."""

import json
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, lru_cache
from itertools import chain
from pathlib import Path

import numpy as np

from onfold.core.errors import DataError
from onfold.core.files import open_text
from onfold.lexicon import wordnet
from onfold.lexicon.words import is_word

WIDE = 50
_NEAREST_VECTORS = 8
_MIN_COSINE = 0.5
_MAX_HOPS = 4


class Neighbours(ABC):
    def __init__(self, words: Iterable[str]) -> None:
        self.words = list(words)

    @cached_property
    def widened(self) -> Callable[[str], list[str]]:
        return lru_cache(maxsize=1 << 17)(self._widen)

    def __getstate__(self) -> dict[str, object]:
        """A cache cannot be pickled."""
        return {name: value for name, value in vars(self).items() if name != "widened"}

    @abstractmethod
    def nearest(self, word: str) -> list[str]:
        """The few closest words, closest first."""

    def table(self) -> dict[str, list[str]]:
        return {word: self.nearest(word) for word in self.words}

    @abstractmethod
    def _widen(self, word: str) -> list[str]:
        """Up to 50 words, closest first."""


class NeighbourTable(Neighbours):
    def __init__(self, table: dict[str, list[str]]) -> None:
        super().__init__(table)
        self._table = table

    def nearest(self, word: str) -> list[str]:
        return self._table.get(word, [])

    def _widen(self, word: str) -> list[str]:
        """Walk the graph outwards. Within a ring, words that many close words point to come first."""
        found = {word: 1.0}
        ring = [word]
        for _ in range(_MAX_HOPS):
            weights: Counter[str] = Counter()
            for source in ring:
                for rank, other in enumerate(self.nearest(source)):
                    if other not in found:
                        weights[other] += found[source] / (rank + 2)  # type: ignore[assignment]
            found.update(weights.most_common(WIDE + 1 - len(found)))
            ring = [other for other in weights if other in found]
            if len(found) > WIDE:
                break
        return list(found)[1:]


class WordNetGraph(NeighbourTable):
    def __init__(self) -> None:
        super().__init__({})

    def nearest(self, word: str) -> list[str]:
        return list(wordnet.inflected_synonyms(word))


class WordVectors(Neighbours):
    def __init__(self, words: list[str], vectors: np.ndarray) -> None:
        super().__init__(words)
        self._rows = {word: row for row, word in enumerate(words)}
        self._vectors = vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12)

    def nearest(self, word: str) -> list[str]:
        return self.widened(word)[:_NEAREST_VECTORS]

    def _widen(self, word: str) -> list[str]:
        if word not in self._rows:
            return []
        cosines = self._vectors @ self._vectors[self._rows[word]]
        close = np.flatnonzero(cosines >= _MIN_COSINE)
        ranked = (self.words[row] for row in close[np.argsort(-cosines[close], kind="stable")])
        return [other for other in ranked if other != word][:WIDE]


def known_synonyms(neighbours: Neighbours | None) -> Callable[[str], Sequence[str]]:
    """A word's WordNet synonyms, and its nearest words in the user's lexicon."""

    @lru_cache(maxsize=1 << 17)
    def synonyms(word: str) -> Sequence[str]:
        return tuple(dict.fromkeys([*wordnet.all_synonyms(word), *(neighbours.nearest(word) if neighbours else ())]))

    return synonyms


def read_neighbours(path: str) -> Neighbours:
    """JSON of `{word: [neighbours]}`, or the text format of GloVe and word2vec. Either may be gzipped."""
    if not Path(path).is_file():
        raise DataError(f"There is no lexicon file {path}. Check --lexicon.")
    try:
        with open_text(path) as stream:
            if path.lower().removesuffix(".gz").endswith(".json"):
                return NeighbourTable(_clean_table(json.load(stream)))
            return _read_vectors(stream)
    except (ValueError, AttributeError, TypeError, StopIteration) as error:
        raise DataError(
            f'Cannot read the lexicon {path} ({error}). Give a .json file like {{"good": ["fine", "nice"]}}, '
            "or a text file with a word and its vector on each line."
        ) from error


def _clean_table(table: dict[str, list[str]]) -> dict[str, list[str]]:
    if not all(isinstance(others, list) for others in table.values()):
        raise ValueError("its values are not lists")
    return {word.lower(): [other.lower() for other in others if is_word(other)] for word, others in table.items()}


def _read_vectors(lines: Iterable[str]) -> WordVectors:
    rows = (line.split() for line in lines if line.strip())
    first = next(rows)
    is_size_line = len(first) == 2 and all(map(str.isdecimal, first))
    vectors: dict[str, np.ndarray] = {}
    for word, *numbers in chain([] if is_size_line else [first], rows):
        if is_word(word):
            vectors.setdefault(word.lower(), np.array(numbers, dtype=np.float32))
    return WordVectors(list(vectors), np.stack(list(vectors.values())))
