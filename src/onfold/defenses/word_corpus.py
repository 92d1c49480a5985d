"""Training texts and their possible swaps, as numbers for the word-level model."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from onfold.defenses.base import Material
from onfold.defenses.in_context import OPTIONS
from onfold.geometry.reduction import principal_axes
from onfold.geometry.worst_case import Corpus
from onfold.lexicon.meaning import is_negation
from onfold.lexicon.words import STOP_WORDS, UNIT, change_limit, word_key

_FEATURES = 192
_MAX_WORDS = 400
_MAX_OPTIONS = 112


class _Vocabulary(dict[str, int]):
    def numbers(self, words: Iterable[str]) -> list[int]:
        return [self.setdefault(word, len(self)) for word in words]


def make_corpus(material: Material, with_masked_lm: bool) -> tuple[list[str], Corpus]:
    vocabulary = _Vocabulary({"": 0})
    units = [[word_key(unit) for unit in UNIT.findall(str(text))][:_MAX_WORDS] for text in material.texts]
    texts = pad_sequence([torch.tensor(vocabulary.numbers(words or [""])) for words in units], batch_first=True)
    certified, wide = [], []
    for word in list(vocabulary):
        fixed = word in STOP_WORDS or not word
        synonyms = () if fixed else material.synonyms(word)
        farther = () if fixed else material.farther_synonyms(word)
        certified.append(_options(word, synonyms, material, vocabulary))
        wide.append(_options(word, [*synonyms[: _MAX_OPTIONS // 2], *farther], material, vocabulary))
    in_context = _in_context(material, vocabulary) if with_masked_lm else torch.empty(0)
    fillers = torch.tensor(vocabulary.numbers(word for word in sorted(STOP_WORDS) if not is_negation(word)))
    vectors = material.backbone.word_directions(list(vocabulary)).cpu()
    variances, axes = (part[..., :_FEATURES] for part in principal_axes(vectors))
    corpus = Corpus(
        texts,
        torch.tensor(material.truth.argmax(1)),
        torch.tensor([change_limit(len(words)) for words in units]),
        [_padded(certified, max(map(len, certified))), _padded(wide, max(map(len, wide)))],
        in_context,
        fillers,
        vectors @ axes / variances.mean().sqrt() / 4,
    )
    return list(vocabulary), corpus


def _options(word: str, swaps: Sequence[str], material: Material, vocabulary: _Vocabulary) -> list[int]:
    """The word, and then its swaps as the earlier stages would leave them."""
    keys = dict.fromkeys([word, *(word_key(material.clean_word(swap)) for swap in swaps)])
    return vocabulary.numbers(list(keys)[:_MAX_OPTIONS])


def _padded(options: list[list[int]], width: int) -> Tensor:
    return torch.tensor([row + row[:1] * (width - len(row)) for row in options])


def _in_context(material: Material, vocabulary: _Vocabulary) -> Tensor:
    found = []
    for text, swaps in zip(material.texts, material.swaps_in_context(material.seconds_left), strict=False):
        units = list(UNIT.finditer(str(text)))[:_MAX_WORDS]
        options = [_options(word_key(unit[0]), swaps.get(unit.start(), ()), material, vocabulary) for unit in units]
        found.append(_padded(options or [[0]], OPTIONS + 1).int())
    return pad_sequence(found, batch_first=True)
