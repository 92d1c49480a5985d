"""Attacked copies of training texts, for the defenses that learn from them."""

from collections.abc import Iterator
from itertools import compress, islice

from onfold.attacks.goals import AnyWrongLabel
from onfold.attacks.scheduler import Attempt, Scheduler
from onfold.attacks.space import ATTACKS, Limits, Space
from onfold.attacks.tools import Tools
from onfold.core.progress import progress
from onfold.core.seeds import derive_seed
from onfold.defenses.base import PAIRS, Material, Pair
from onfold.guard.guard import Guard
from onfold.victims.guards import GuardVictim

_TEXTS_AT_ONCE = 64
_LIMITS = Limits(queries=60)
# For the usual number of pairs: about two minutes of a six-layer encoder on two cores.
_TOKEN_BUDGET = 700_000 * 768**2 * 6


def make_pairs(material: Material, count: int, seed: int) -> list[Pair]:
    """Run the fast WordNet attack. Every other attack goes on until the model is 90% sure of the wrong label."""
    backbone, task = material.backbone, material.backbone.task
    victim, tools = GuardVictim(Guard(backbone), material.texts), Tools()
    rows = _answered_rightly(material, seed)
    pairs: list[Pair] = []
    work = 0
    with progress("Making attacked pairs", count, "pair") as bar:
        while len(pairs) < count and work < _TOKEN_BUDGET * count / PAIRS:
            attempts = [
                Attempt(
                    Space(material.texts[row], 1, ATTACKS["fast-inflected"], _LIMITS, tools, derive_seed(seed, row)),
                    AnyWrongLabel(task, material.truth[row], 0.9 if row % 2 else None),
                )
                for row in islice(rows, _TEXTS_AT_ONCE)
            ]
            if not attempts or (pairs and material.seconds_left < 0):
                break
            Scheduler(victim, naive=True).run(attempts)
            lengths = backbone.tokenize([attempt.space.original for attempt in attempts])
            tokens = sum(attempt.queries * len(text.ids) for attempt, text in zip(attempts, lengths, strict=True))
            work += tokens * backbone.width**2 * max(1, backbone.depth)
            pairs += [Pair(a.space.original, a.space.render(a.edits)) for a in attempts if a.outcome == "broken"]
            bar.update(min(len(pairs), count) - bar.n)
    return pairs


def _answered_rightly(material: Material, seed: int) -> Iterator[int]:
    backbone = material.backbone
    order = sorted(range(len(material.texts)), key=lambda row: derive_seed(seed, row))
    for start in range(0, len(order), _TEXTS_AT_ONCE):
        rows = order[start : start + _TEXTS_AT_ONCE]
        logits = backbone.encode([material.texts[row] for row in rows]).logits.cpu().numpy()
        yield from compress(rows, backbone.task.correct(logits, material.truth[rows]))
