"""A short attack on held-out rows, with the candidates that a word-level model is weakest against."""

from itertools import compress

from onfold.attacks.goals import AnyWrongLabel
from onfold.attacks.gradient_search import gradient_ranked
from onfold.attacks.proposers import unmasked_predictions
from onfold.attacks.scheduler import Attempt, Scheduler
from onfold.attacks.space import Limits, Recipe, Space
from onfold.attacks.tools import Tools
from onfold.attacks.victim import DIRECT
from onfold.data.labels import Labelled
from onfold.guard.guard import Guard
from onfold.victims.guards import GuardVictim

_RECIPE = Recipe("masked-lm", (unmasked_predictions,), gradient_ranked)


def resisting(guard: Guard, data: Labelled, tools: Tools, seed: int) -> Labelled:
    """The rows that the guard still gets right under a masked LM's swaps."""
    victim, task = GuardVictim(guard), guard.task
    rows = list(compress(range(len(data.texts)), task.correct(guard.logits(data.texts), data.truth)))
    spaces = {row: Space(data.texts[row], 1, _RECIPE, Limits(), tools, seed) for row in rows}
    for view in (DIRECT, *victim.stage_views):
        attempts = [Attempt(spaces[row], AnyWrongLabel(task, data.truth[row])) for row in rows]
        Scheduler(victim, view).run(attempts)
        rows = [row for row, attempt in zip(rows, attempts, strict=True) if attempt.outcome != "broken"]
    return data.take(rows)
