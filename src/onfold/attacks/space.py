"""A recipe, and the texts that it allows an attacker to make from one original."""

import random
from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

from onfold.attacks.tools import Tools
from onfold.core.registry import Registry
from onfold.core.seeds import derive_seed
from onfold.core.texts import Text, fields, with_field
from onfold.lexicon.meaning import meaning_change
from onfold.lexicon.words import (
    CHANGED_SHARE,
    CHANGED_SHARE_LONG,
    LONG_TEXT_WORDS,
    Span,
    apply_edits,
    change_limit,
    content_words,
    find_words,
)

# Site number -> what to put there.
Edits = Mapping[int, str]
Family = Literal["words", "masked-lm", "characters", "insertion"]
Proposer = Callable[["Space", Span, random.Random], Sequence[str]]
WordFilter = Callable[[str, str], bool]
Constraint = Callable[["Space", Sequence[Edits]], Sequence[bool]]
Search = Generator[Any, Any, None]


@dataclass(frozen=True)
class Limits:
    changed_share: float = CHANGED_SHARE
    changed_share_long: float = CHANGED_SHARE_LONG
    inserted_words: int = 5
    queries: int | None = None
    queries_long: int | None = 1000
    queries_a_word: int | None = None
    keep_meaning: bool = True


@dataclass(frozen=True)
class Recipe:
    family: Family
    proposers: tuple[Proposer, ...]
    search: Callable[["Space"], Search]
    filters: tuple[WordFilter, ...] = ()
    constraints: tuple[Constraint, ...] = ()
    sites: Callable[["Space"], list[Span]] = lambda space: content_words(space.text)
    max_changed_share: float = 1.0


ATTACKS: Registry[Recipe] = Registry("attack", "onfold.attacks")


class Space:
    """`field` picks the attacked half of a pair. The same seed gives the same candidates, whoever asks first."""

    def __init__(self, original: Text, field: int, recipe: Recipe, limits: Limits, tools: Tools, seed: int) -> None:
        self.original = original
        self.field = 0 if isinstance(original, str) else field
        self.text: str = fields(original)[self.field]
        self.words = find_words(self.text)
        self.recipe = recipe
        self.limits = limits
        self.tools = tools
        self.seed = seed
        self._options: dict[int, list[str]] = {}
        self._verdicts: dict[tuple[tuple[int, str], ...], bool] = {}

    @cached_property
    def sites(self) -> list[Span]:
        return self.recipe.sites(self)

    @property
    def is_long(self) -> bool:
        return len(self.words) > LONG_TEXT_WORDS

    @cached_property
    def max_edits(self) -> int:
        if self.recipe.family == "insertion":
            return self.limits.inserted_words
        shares = (self.limits.changed_share, self.limits.changed_share_long)
        return change_limit(len(self.words), *(min(share, self.recipe.max_changed_share) for share in shares))

    @property
    def max_queries(self) -> int | None:
        limits = self.limits
        by_length = limits.queries_a_word and limits.queries_a_word * len(self.words)
        return limits.queries or (limits.queries_long if self.is_long else None) or by_length

    def options(self, site: int) -> list[str]:
        if site not in self._options:
            word, rng = self.sites[site], random.Random(derive_seed(self.seed, site))
            proposed = dict.fromkeys(option for propose in self.recipe.proposers for option in propose(self, word, rng))
            self._options[site] = [option for option in proposed if self._allows(word.text, option)]
        return self._options[site]

    def has_candidates(self) -> bool:
        return any(self.options(site) for site in range(len(self.sites)))

    def spans(self, edits: Edits) -> list[Span]:
        return [self.sites[site]._replace(text=edits[site]) for site in sorted(edits)]

    def edited(self, edits: Edits) -> str:
        return apply_edits(self.text, self.spans(edits))

    def render(self, edits: Edits) -> Text:
        return with_field(self.original, self.field, self.edited(edits))

    def meaning_changes(self, edits: Edits) -> list[str]:
        found = {meaning_change(self.sites[site].text, new) for site, new in edits.items() if self._swaps_words}
        return sorted(filter(None, found))

    def first_admitted(self, candidates: Sequence[Edits]) -> int | None:
        """The first candidate within every limit. Constraints can be costly, so they see a few at a time."""
        keys = [tuple(sorted(edits.items())) for edits in candidates]
        at_once = 1
        for index, key in enumerate(keys):
            if key not in self._verdicts:
                self._judge([other for other in keys[index : index + at_once] if other not in self._verdicts])
                at_once = min(2 * at_once, 16)
            if self._verdicts[key]:
                return index
        return None

    def _judge(self, keys: list[tuple[tuple[int, str], ...]]) -> None:
        passing = [key for key in keys if 0 < len(key) <= self.max_edits]
        for constraint in self.recipe.constraints:
            verdicts = constraint(self, list(map(dict, passing))) if passing else ()
            passing = [key for key, passed in zip(passing, verdicts, strict=True) if passed]
        self._verdicts.update({key: key in passing for key in keys})

    @property
    def _swaps_words(self) -> bool:
        return self.recipe.family in ("words", "masked-lm")

    def _allows(self, word: str, option: str) -> bool:
        if option.lower() == word.lower() or not all(passes(word, option) for passes in self.recipe.filters):
            return False
        return not (self.limits.keep_meaning and self._swaps_words and meaning_change(word, option))
