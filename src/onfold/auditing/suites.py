"""Which attacks run, in which order, within which limits."""

from dataclasses import dataclass, replace

from onfold.attacks.constraints import Similar
from onfold.attacks.space import ATTACKS, Limits
from onfold.core.errors import SettingsError
from onfold.core.settings import AuditSettings


@dataclass(frozen=True)
class Cascade:
    """Attacks that share their survivors. Long texts meet only those in `on_long`."""

    name: str
    attacks: tuple[str, ...]
    on_long: tuple[str, ...]


@dataclass(frozen=True)
class Suite:
    cascades: tuple[Cascade, ...]
    limits: Limits
    adaptive: bool = True
    # Also steer by each stage's scores and against the detector.
    thorough: bool = True

    @property
    def attacks(self) -> list[str]:
        return [attack for cascade in self.cascades for attack in cascade.attacks]


def _each_alone(*attacks: str) -> tuple[Cascade, ...]:
    return tuple(Cascade(attack, (attack,), (attack,)) for attack in attacks)


def _fast_first(family: str, fast: tuple[str, ...], slow: tuple[str, ...] = ()) -> Cascade:
    return Cascade(family, fast + slow, fast)


_SUITES = {
    "standard": Suite(
        (
            _fast_first("words", ("fast-inflected", "fast-neighbours"), ("pwws", "textfooler", "beam", "hard-label")),
            _fast_first("masked-lm", ("fast-masked-lm",), ("bert-attack", "bae")),
            _fast_first("characters", ("fast-characters",), ("deepwordbug", "unicode", "textbugger")),
            _fast_first("insertion", ("insertion",)),
        ),
        Limits(),
    ),
    "quick": Suite(
        (_fast_first("words", ("fast-inflected",)), _fast_first("characters", ("unicode",))), Limits(), thorough=False
    ),
    "paper": Suite(
        _each_alone("textfooler", "paper-pwws", "paper-bert-attack", "paper-textbugger"),
        Limits(queries_long=None, queries_a_word=50, keep_meaning=False),
        adaptive=False,
    ),
}


def choose_suite(settings: AuditSettings) -> Suite:
    suite = _SUITES[settings.suite]
    limits = replace(suite.limits, queries=settings.max_queries)
    if settings.max_changed:
        limits = replace(limits, changed_share=settings.max_changed, changed_share_long=settings.max_changed)
    cascades = _each_alone(*dict.fromkeys(map(str.lower, settings.attack))) or suite.cascades
    families = {cascade: ATTACKS[cascade.attacks[0]].family for cascade in cascades}
    cascades = tuple(cascade for cascade in cascades if not settings.family or families[cascade] in settings.family)
    if not cascades:
        raise SettingsError(f"No attack is left to run. Set --family to one of: {', '.join(set(families.values()))}.")
    return replace(suite, cascades=cascades, limits=limits)


def departures(suite: Suite, settings: AuditSettings) -> list[str]:
    """How the attacks that run differ from their papers."""
    recipes = [ATTACKS[name] for name in suite.attacks]
    sources = {proposer.__name__ for recipe in recipes for proposer in recipe.proposers}
    similar = any(isinstance(constraint, Similar) for recipe in recipes for constraint in recipe.constraints)
    neighbours = bool(sources & {"neighbours", "five_neighbours"})
    notes = {
        "Searches follow the logit margin, not the probability.": True,
        "Neighbours come from WordNet, not from counter-fitted vectors, which weakens TextFooler. Pass --lexicon.": (
            neighbours and not settings.lexicon
        ),
        "Neighbours come from the given lexicon; a table is widened to 50 through its graph.": (
            neighbours and settings.lexicon
        ),
        f"Similarity is judged by {settings.similarity_model} on the whole text, not by the Universal Sentence "
        "Encoder, and after a candidate is scored, so query counts are higher than published ones.": similar,
        "Parts of speech come from a dictionary, not a tagger.": any(recipe.filters for recipe in recipes),
        f"Masked-LM candidates are whole words from {settings.masked_lm}.": (
            any(recipe.family == "masked-lm" for recipe in recipes)
        ),
        "The limit on changed words follows each text's length, not its data set.": (
            not suite.adaptive and not settings.max_changed
        ),
    }
    return [note for note, applies in notes.items() if applies]
