"""Runs a suite on some rows, against the undefended model and then against the target."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from onfold.attacks.goals import AnyWrongLabel, Goal
from onfold.attacks.gradient_search import gradient_ranked
from onfold.attacks.scheduler import Attempt, Scheduler, Verdict, judge
from onfold.attacks.space import ATTACKS, Space
from onfold.attacks.tools import Tools
from onfold.attacks.victim import DIRECT, EVASIVE, GUIDED, Victim
from onfold.auditing.records import CLEAN, TARGET, TRANSFER, UNDEFENDED, Record
from onfold.auditing.suites import Cascade, Suite
from onfold.core.errors import OnfoldError
from onfold.core.seeds import derive_seed
from onfold.core.texts import Text

# Fewer queries than this may all score alike by chance.
_FLAT_AFTER = 8


@dataclass(frozen=True, eq=False)
class Case:
    row: int
    text: Text
    goal: Goal
    seed: int


@dataclass(frozen=True)
class Plan:
    suite: Suite
    tools: Tools
    field: int


def attack_cases(victim: Victim, cases: Sequence[Case], plan: Plan, tick: Callable[[], object]) -> list[Record]:
    """`tick` is called now and then, to show that the work goes on."""
    target = _Side(TARGET, victim, cases, plan)
    plain = _Side(UNDEFENDED, victim.undefended, cases, plan) if victim.undefended else None
    for cascade in plan.suite.cascades:
        tick()
        if plain:
            plain.attack(cascade, None)
        target.attack(cascade, plain if plan.suite.adaptive else None)
        if plain and plan.suite.adaptive:
            # The target met more searches, so the undefended model faces their results too.
            plain.replay(cascade, target)
    return sorted(target.records + (plain.records if plain else []), key=lambda record: record.row)


class _Side:
    """One model's part of the audit."""

    def __init__(self, name: str, victim: Victim, cases: Sequence[Case], plan: Plan) -> None:
        self.records: list[Record] = []
        self._name = name
        self._victim = victim
        self._plan = plan
        self._naive = not plan.suite.adaptive
        self._spaces: dict[tuple[Case, str], Space] = {}
        # For each cascade and case, the attacks that succeeded.
        self._wins: dict[tuple[Cascade, Case], list[tuple[str, Attempt]]] = {}
        self._cases = cases
        self._is_proved = cache(self._find_proof)
        self._correct = {case for case in cases if self._check_clean(case)}

    def attack(self, cascade: Cascade, plain: "_Side | None") -> None:
        first, thorough = cascade.attacks[0], self._plan.suite.thorough and not self._naive
        # Replaying is nearly free, so it goes first, except where direct search is measured against it.
        measured = first if cascade == self._plan.suite.cascades[0] or len(cascade.attacks) == 1 else None
        if measured:
            self._search(cascade, measured, DIRECT)
        if plain:
            self.replay(cascade, plain)
        for attack in cascade.attacks:
            if attack != measured:
                self._search(cascade, attack, DIRECT)
            everywhere = attack == first or ATTACKS[attack].search is gradient_ranked
            for view in self._victim.stage_views[: None if everywhere else 1] if thorough else ():
                self._search(cascade, attack, view)
            if plain:
                # A slow search that never flipped the undefended model has nothing to carry on from.
                self._search(cascade, attack, GUIDED, None if everywhere else plain.broken_by(cascade, attack))
        if thorough and self._victim.has_detector:
            self._search(cascade, first, EVASIVE)

    def replay(self, cascade: Cascade, other: "_Side") -> None:
        for case in self._cases:
            wins = other._wins.get((cascade, case), [])
            if not wins or case not in self._correct or self._is_settled(cascade, case, TRANSFER):
                outcome = self._why_skipped(cascade, case) or "no_candidates"
                self._record(case, cascade.name, TRANSFER, TRANSFER, outcome)
                continue
            attack, found = wins[0]
            attempt = Attempt(found.space, case.goal, "held", queries=1)
            self._try_text(attempt, found.space.render(found.edits), derive_seed(case.seed, attack, TRANSFER))
            if attempt.verdict and attempt.verdict.reached:
                attempt.outcome, attempt.edits = "broken", found.edits
            self._finish(cascade, case, TRANSFER, TRANSFER, attempt, source=attack)

    def broken_by(self, cascade: Cascade, attack: str) -> set[Case]:
        return {case for case in self._cases if attack in dict(self._wins.get((cascade, case), []))}

    def _search(self, cascade: Cascade, attack: str, view: str, only: set[Case] | None = None) -> None:
        attempts = {}
        for case in self._cases:
            space = self._space(case, attack)
            if case not in self._correct or self._is_settled(cascade, case, view):
                self._record(case, cascade.name, attack, view, self._why_skipped(cascade, case) or "not_run")
            elif (
                (space.is_long and attack not in cascade.on_long)
                or (only is not None and case not in only)
                # The fast attacks still run directly, as a check on the proof.
                or ((view != DIRECT or attack not in cascade.on_long) and self._is_proved(case, attack))
            ):
                self._record(case, cascade.name, attack, view, "not_run")
            else:
                attempts[case] = Attempt(space, case.goal)
        Scheduler(self._victim, view, self._naive).run(list(attempts.values()))
        for case, attempt in attempts.items():
            self._finish(cascade, case, attack, view, attempt)

    def _is_settled(self, cascade: Cascade, case: Case, mode: str) -> bool:
        verdicts = [attempt.verdict for _, attempt in self._wins.get((cascade, case), [])]
        return any(verdict and not (mode == EVASIVE and verdict.flagged) for verdict in verdicts)

    def _find_proof(self, case: Case, attack: str) -> bool:
        return isinstance(case.goal, AnyWrongLabel) and self._victim.withstands(self._space(case, attack))

    def _why_skipped(self, cascade: Cascade, case: Case) -> str | None:
        if case not in self._correct:
            return "wrong_already"
        return "broken_earlier" if (cascade, case) in self._wins else None

    def _space(self, case: Case, attack: str) -> Space:
        if (case, attack) not in self._spaces:
            plan, seed = self._plan, derive_seed(case.seed, attack)
            space = Space(case.text, plan.field, ATTACKS[attack], plan.suite.limits, plan.tools, seed)
            self._spaces[case, attack] = space
        return self._spaces[case, attack]

    def _check_clean(self, case: Case) -> bool:
        attempt = Attempt(self._space(case, self._plan.suite.attacks[0]), case.goal)
        self._try_text(attempt, case.text, derive_seed(case.seed, CLEAN))
        verdict = attempt.verdict
        outcome = "error" if verdict is None else "correct" if verdict.correct else "wrong"
        certified = self._victim.certifies(case.text)
        self._record(
            case, CLEAN, CLEAN, DIRECT, outcome, error=attempt.error, certified=certified, **self._describe(verdict)
        )
        return outcome == "correct"

    def _try_text(self, attempt: Attempt, text: Text, seed: int) -> None:
        try:
            attempt.verdict = judge(self._victim, text, attempt.goal, seed, self._naive)
        except OnfoldError:
            raise
        except Exception as error:
            attempt.fail(error)

    def _finish(
        self, cascade: Cascade, case: Case, attack: str, mode: str, attempt: Attempt, source: str | None = None
    ) -> None:
        flat = attempt.queries >= _FLAT_AFTER and len(attempt.distinct_margins) == 1
        record = {"queries": attempt.queries, "error": attempt.error, "flat_scores": flat, "source": source}
        self._record(case, cascade.name, attack, mode, attempt.outcome or "error", **record)
        if attempt.outcome != "broken":
            return
        self._wins.setdefault((cascade, case), []).append((source or attack, attempt))
        space, edits = attempt.space, attempt.edits
        self.records[-1] = replace(
            self.records[-1],
            adversarial=space.render(edits),
            edits=[list(span) for span in space.spans(edits)],
            field_index=space.field,
            changed_share=len(edits) / len(space.words),
            certified=self._victim.certifies(case.text)
            and self._victim.certificate_covers(case.text, space.spans(edits)),
            marks=space.meaning_changes(edits),
            **self._describe(attempt.verdict),
        )

    def _describe(self, verdict: Verdict | None) -> dict[str, Any]:
        if verdict is None:
            return {}
        task = self._victim.task
        return {
            "predicted": task.describe(task.decide(verdict.logits)),
            "confidence": round(float(task.confidence(verdict.logits)), 4),
            "flagged": verdict.flagged,
            "suspicion": round(verdict.suspicion, 4) if np.isfinite(verdict.suspicion) else None,
        }

    def _record(self, case: Case, family: str, attack: str, mode: str, outcome: str, **details: Any) -> None:
        label = self._victim.task.describe(case.goal.truth)
        place = {"row": case.row, "model": self._name, "family": family, "attack": attack, "mode": mode}
        self.records.append(Record(**place, outcome=outcome, text=case.text, label=label, **details))  # type: ignore[arg-type]
