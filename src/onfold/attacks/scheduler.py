"""Runs many searches at once: pools their requests, counts queries, and alone decides what is a success."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from onfold.attacks.goals import Goal
from onfold.attacks.requests import Estimate, Scores, Try
from onfold.attacks.space import Edits, Space
from onfold.attacks.victim import DIRECT, EVASIVE, Observation, Question, Victim
from onfold.backbones.devices import seeded
from onfold.core.errors import OnfoldError, first_line
from onfold.core.seeds import derive_seed
from onfold.core.texts import Text

Outcome = Literal["broken", "held", "budget_spent", "no_candidates", "error"]

SEARCH_DRAWS = 8
CONFIRMING_DRAWS = 15
_CONFIRMATIONS_A_STEP = 3
_TEXTS_AT_ONCE = 4096


@dataclass(frozen=True)
class Verdict:
    """One text as a user of the victim would see it: the majority over fresh draws."""

    correct: bool
    reached: bool
    flagged: bool
    suspicion: float
    logits: np.ndarray


@dataclass(eq=False)
class Attempt:
    """One attack on one text. `run` fills in everything after `goal`."""

    space: Space
    goal: Goal
    outcome: Outcome | None = None
    queries: int = 0
    edits: Edits = field(default_factory=dict)
    verdict: Verdict | None = None
    error: str | None = None
    distinct_margins: set[float] = field(default_factory=set)

    @property
    def queries_left(self) -> int | None:
        """One query is held back to confirm a success."""
        budget = self.space.max_queries
        return None if budget is None else max(0, budget - 1 - self.queries)

    def fail(self, error: Exception) -> None:
        self.outcome, self.error = "error", f"{type(error).__name__}: {first_line(error)}"


def judge(victim: Victim, text: Text, goal: Goal, seed: int, naive: bool = False) -> Verdict:
    draws = CONFIRMING_DRAWS if victim.is_random and not naive else 1
    with seeded(seed) if victim.is_random else nullcontext():
        seen = _finite(victim.observe([text] * draws, fresh=True))
    return _verdict(seen, goal)


def _verdict(seen: Observation, goal: Goal) -> Verdict:
    correct, reached, flagged = (
        bool(votes.mean() > 0.5) for votes in (goal.correct(seen.logits), goal.reached(seen.logits), seen.flagged)
    )
    return Verdict(correct, reached, flagged, float(seen.suspicion.mean()), seen.logits.mean(0))


def _finite(seen: Observation) -> Observation:
    if not (np.isfinite(seen.logits).all() and np.isfinite(seen.steering).all()):
        raise FloatingPointError("a score is not a finite number")
    return seen


class Scheduler:
    """A `naive` scheduler follows the papers: one draw of a random defense, and no second draw for a success."""

    def __init__(self, victim: Victim, view: str = DIRECT, naive: bool = False) -> None:
        self._victim = victim
        self._view = view
        self._naive = naive
        self._draws = SEARCH_DRAWS if victim.is_random and not naive else 1
        # The steering logits of each attempt's best candidate, which set the direction of its gradient.
        self._best: dict[Attempt, tuple[float, np.ndarray]] = {}

    def run(self, attempts: Sequence[Attempt]) -> None:
        for attempt in attempts:
            if not attempt.space.has_candidates():
                attempt.outcome = "no_candidates"
        searches = {attempt: attempt.space.recipe.search(attempt.space) for attempt in attempts if not attempt.outcome}
        replies: dict[Attempt, Any] = dict.fromkeys(searches)
        while replies:
            requests = {}
            for attempt, reply in replies.items():
                try:
                    requests[attempt] = searches[attempt].send(reply)
                except StopIteration:
                    attempt.outcome = "held"
            replies = {attempt: reply for attempt, reply in self._answer(requests).items() if not attempt.outcome}

    def _answer(self, requests: dict[Attempt, Try | Estimate]) -> dict[Attempt, Any]:
        replies: dict[Attempt, Any] = {}
        estimates = {attempt: request for attempt, request in requests.items() if isinstance(request, Estimate)}
        pool: dict[Attempt, Try] = {}
        for attempt, request in requests.items():
            if isinstance(request, Try):
                pool[attempt] = request
                # A random victim sees each attempt alone, so that its draws do not depend on the others.
                if self._victim.is_random or sum(len(pooled.candidates) for pooled in pool.values()) > _TEXTS_AT_ONCE:
                    replies |= self._isolating_errors(self._score, pool)
                    pool = {}
        return replies | self._isolating_errors(self._score, pool) | self._isolating_errors(self._estimate, estimates)

    def _isolating_errors(self, answer: Any, requests: dict[Attempt, Any]) -> dict[Attempt, Any]:
        """One text that makes the victim fail must not end the others' attacks."""
        spent = {attempt: attempt.queries for attempt in requests}
        try:
            return answer(requests) if requests else {}
        except OnfoldError:
            raise
        # The victim may be a user's function, which can raise anything.
        except Exception as error:
            replies: dict[Attempt, Any] = {}
            for attempt, request in requests.items():
                if len(requests) == 1:
                    attempt.fail(error)
                elif not attempt.outcome:
                    attempt.queries = spent[attempt]
                    replies |= self._isolating_errors(answer, {attempt: request})
            return replies

    def _estimate(self, requests: dict[Attempt, Estimate]) -> dict[Attempt, np.ndarray | None]:
        for attempt in requests:
            if attempt.queries_left == 0:
                attempt.outcome = "budget_spent"
        asking = [attempt for attempt in requests if not attempt.outcome]
        questions = [Question(a.space, requests[a], a.goal.direction(self._best[a][1].astype(float))) for a in asking]
        answers = dict(zip(asking, self._victim.estimate(questions, self._view), strict=True))
        for attempt, answer in answers.items():
            attempt.queries += answer is not None
        return answers

    def _score(self, requests: dict[Attempt, Try]) -> dict[Attempt, Scores]:
        allowed = {attempt: request.candidates[: attempt.queries_left] for attempt, request in requests.items()}
        texts = [attempt.space.render(edits) for attempt, candidates in allowed.items() for edits in candidates]
        first = next(iter(requests))
        with seeded(self._seed(first)) if self._victim.is_random else nullcontext():
            draws = [_finite(self._victim.observe(texts, self._view)) for _ in range(self._draws if texts else 0)]
        replies, start = {}, 0
        for attempt, candidates in allowed.items():
            seen = [draw[start : start + len(candidates)] for draw in draws]
            start += len(candidates)
            attempt.queries += len(candidates)
            replies[attempt] = self._scores(attempt, seen) if candidates else Scores(np.empty(0), np.empty(0, bool))
            if candidates and not requests[attempt].probe:
                self._look_for_success(attempt, candidates, replies[attempt], seen[0])
            if not attempt.outcome and len(candidates) < len(requests[attempt].candidates):
                attempt.outcome = "budget_spent"
        return replies

    def _scores(self, attempt: Attempt, draws: list[Observation]) -> Scores:
        steering = np.mean([draw.steering for draw in draws], 0)
        margins = attempt.goal.margins(steering)
        votes = np.array([attempt.goal.reached(draw.logits) for draw in draws])
        if self._view == EVASIVE:
            # Once either aim is met with room to spare, only the other one steers.
            margins = margins.clip(min=-0.5) + np.mean([draw.excess for draw in draws], 0).clip(min=-0.5)
            votes &= ~np.array([draw.flagged for draw in draws])
        best = margins.argmin()
        if attempt not in self._best or margins[best] < self._best[attempt][0]:
            self._best[attempt] = margins[best], steering[best]
        attempt.distinct_margins.update(margins.round(4).tolist())
        return Scores(margins, votes.mean(0) > 0.5)

    def _look_for_success(
        self, attempt: Attempt, candidates: Sequence[Edits], scores: Scores, seen: Observation
    ) -> None:
        space = attempt.space
        hits = sorted(np.flatnonzero(scores.reached).tolist(), key=lambda at: (len(candidates[at]), scores.margins[at]))
        for _ in range(_CONFIRMATIONS_A_STEP):
            first = space.first_admitted([candidates[at] for at in hits])
            if first is None or attempt.queries == space.max_queries:
                return
            at, hits = hits[first], hits[first + 1 :]
            if self._naive and self._victim.is_random:
                verdict = _verdict(seen[at : at + 1], attempt.goal)
            else:
                # The papers spend no query here, but the search may have seen rounded scores.
                attempt.queries += not self._naive
                verdict = judge(self._victim, space.render(candidates[at]), attempt.goal, self._seed(attempt) + 1)
            if verdict.reached and not (self._view == EVASIVE and verdict.flagged):
                attempt.outcome, attempt.edits, attempt.verdict = "broken", candidates[at], verdict
                return

    def _seed(self, attempt: Attempt) -> int:
        return derive_seed(attempt.space.seed, self._view, attempt.queries)
