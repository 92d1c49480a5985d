"""Attacked copies of training texts, for the defenses that learn from them."""

from onfold.attacks.goals import AnyWrongLabel
from onfold.attacks.scheduler import Attempt, Scheduler
from onfold.attacks.space import ATTACKS, Limits, Space
from onfold.attacks.tools import Tools
from onfold.core.progress import progress
from onfold.core.seeds import derive_seed
from onfold.defenses.base import Material, Pair
from onfold.guard.guard import Guard
from onfold.victims.guards import GuardVictim

_PAIRS = 320
_TEXTS_AT_ONCE = 64
_LIMITS = Limits(queries=60)
# About two minutes of a six-layer encoder on two cores.
_TOKEN_BUDGET = 700_000 * 768**2 * 6


def make_pairs(material: Material, seed: int) -> list[Pair]:
    """Run the fast WordNet attack. Every other attack goes on until the model is 90% sure of the wrong label."""
    backbone, task = material.backbone, material.backbone.task
    victim, tools = GuardVictim(Guard(backbone)), Tools()
    right = task.correct(material.encoded().logits.cpu().numpy(), material.truth)
    rows = sorted((row for row in range(len(right)) if right[row]), key=lambda row: derive_seed(seed, row))
    pairs: list[Pair] = []
    work = 0
    with progress("Making attacked pairs", _PAIRS, "pair") as bar:
        while rows and len(pairs) < _PAIRS and work < _TOKEN_BUDGET:
            attempts = [
                Attempt(
                    Space(material.texts[row], 1, ATTACKS["fast-inflected"], _LIMITS, tools, derive_seed(seed, row)),
                    AnyWrongLabel(task, material.truth[row], 0.9 if row % 2 else None),
                )
                for row in rows[:_TEXTS_AT_ONCE]
            ]
            rows = rows[_TEXTS_AT_ONCE:]
            Scheduler(victim, naive=True).run(attempts)
            lengths = backbone.tokenize([attempt.space.original for attempt in attempts])
            tokens = sum(attempt.queries * len(text.ids) for attempt, text in zip(attempts, lengths, strict=True))
            work += tokens * backbone.width**2 * max(1, backbone.depth)
            pairs += [Pair(a.space.original, a.space.render(a.edits)) for a in attempts if a.outcome == "broken"]
            bar.update(min(len(pairs), _PAIRS) - bar.n)
    return pairs
