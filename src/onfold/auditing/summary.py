"""summary.json, computed from the records alone."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from statistics import fmean
from typing import Any, TypeVar

from onfold.attacks.victim import DIRECT, EVASIVE
from onfold.auditing.records import CLEAN, RESISTED, TARGET, UNDEFENDED, Record
from onfold.auditing.statistics import FALSE_FLAG_RATE, interval, paired_gain, separation

K = TypeVar("K")

_RAN = ("broken", "error", *RESISTED)
_LOW_COVERAGE = 0.9
# Fewer texts may share one answer by chance.
_TELLING_ROWS = 20


def summarise(records: Sequence[Record], run: dict[str, Any]) -> dict[str, Any]:
    sides = {model: _Tally(members) for model, members in group(records, lambda record: record.model).items()}
    target, plain = sides[TARGET], sides.get(UNDEFENDED)
    summary = {"format": "onfold-audit", "format_version": run["format_version"], "rows": target.rows}
    summary |= target.describe()
    if plain:
        summary["undefended"] = plain.describe()
        summary["comparison"] = paired_gain(target.robust(), plain.robust(), target.rows)
    if run["has_detector"]:
        summary["detection"] = _detection(target)
    if run["certificate"] and run["goal"].startswith("any wrong label"):
        certified = len({record.row for record in target.clean if record.certified} & target.correct)
        summary["certified"] = {
            "accuracy": certified / target.rows,
            "interval": interval(certified, target.rows),
            "scope": run["certificate"],
            "violations": sum(record.certified for record in target.attacks),
        }
    summary["warnings"] = _warnings(target, run)
    summary["model_identity"] = run["identity"]["model"][0]
    return summary | {key: run[key] for key in ("adaptive", "goal", "limits", "departures", "settings")}


def group(records: Iterable[Record], key: Callable[[Record], K]) -> dict[K, list[Record]]:
    groups = defaultdict(list)
    for record in records:
        groups[key(record)].append(record)
    return dict(groups)


def _rows(records: Iterable[Record], *outcomes: str) -> set[int]:
    return {record.row for record in records if record.outcome in outcomes}


class _Tally:
    """One model's records."""

    def __init__(self, records: list[Record]) -> None:
        self.clean = [record for record in records if record.attack == CLEAN]
        self.attacks = [record for record in records if record.attack != CLEAN]
        self.families = group(self.attacks, lambda record: record.family)
        self.correct = _rows(self.clean, "correct")
        self.rows = len(self.clean)

    def robust(self, records: Sequence[Record] | None = None) -> set[int]:
        """Rows that were attacked and held. One that met an error, or that nothing could attack, is not robust."""
        records = self.attacks if records is None else records
        return _rows(records, *RESISTED) - _rows(records, "broken", "error")

    def describe(self) -> dict[str, Any]:
        return {
            "clean_accuracy": len(self.correct) / self.rows,
            "clean_interval": interval(len(self.correct), self.rows),
            **self._worst_case(self.attacks),
            "families": {name: self._worst_case(records) for name, records in self.families.items()},
            "attacks": [step for records in self.families.values() for step in self._steps(records)],
        }

    def _worst_case(self, records: Sequence[Record]) -> dict[str, Any]:
        robust, tested = len(self.robust(records)), len(_rows(records, *_RAN))
        return {
            "worst_case_accuracy": robust / self.rows,
            "worst_case_interval": interval(robust, self.rows),
            "coverage": tested / len(self.correct) if self.correct else 0.0,
            "untested_rows": len(self.correct) - tested,
        }

    def _steps(self, family: list[Record]) -> Iterable[dict[str, Any]]:
        so_far: list[Record] = []
        for (attack, mode), records in group(family, lambda record: (record.attack, record.mode)).items():
            so_far += records
            ran = [record for record in records if record.outcome in _RAN]
            broken = [record for record in ran if record.outcome == "broken"]
            yield {
                "family": records[0].family,
                "attack": attack,
                "mode": mode,
                "attacked": len(ran),
                "broken": len(broken),
                "success_rate": len(broken) / len(ran) if ran else None,
                "success_interval": interval(len(broken), len(ran)),
                "accuracy": len(self.robust(so_far)) / self.rows,
                "accuracy_interval": interval(len(self.robust(so_far)), self.rows),
                "mean_queries": fmean(record.queries for record in ran) if ran else None,
                "mean_changed_share": fmean(record.changed_share for record in broken) if broken else None,
                "outcomes": dict(Counter(record.outcome for record in records)),
            }


def _detection(target: _Tally) -> dict[str, Any]:
    clean = [record for record in target.clean if record.outcome != "error"]
    broken = [record for record in target.attacks if record.outcome == "broken"]
    unflagged = {record.row for record in broken if not record.flagged}
    caught_or_right = len(_rows(target.attacks, "broken", *RESISTED) - unflagged - _rows(target.attacks, "error"))
    detection: dict[str, Any] = {
        "clean_flag_rate": sum(record.flagged for record in clean) / target.rows,
        "right_or_flagged": caught_or_right / target.rows,
        "right_or_flagged_interval": interval(caught_or_right, target.rows),
    }
    # These attacks ignore the detector. What one that heeds it achieves is in `right_or_flagged`.
    unaware = [record for record in broken if record.mode != EVASIVE]
    if clean and unaware and any(record.suspicion is not None for record in unaware):
        floor = min(record.suspicion or 0 for record in clean + unaware) - 1
        detection |= {
            "attacks": len(unaware),
            "attacks_flagged": fmean(record.flagged for record in unaware),
            "false_flag_rate": FALSE_FLAG_RATE,
            "detector": separation(
                *([floor if r.suspicion is None else r.suspicion for r in side] for side in (clean, unaware))
            ),
            "low_confidence": separation(*([-(r.confidence or 0) for r in side] for side in (clean, unaware))),
        }
    return detection


def _warnings(target: _Tally, run: dict[str, Any]) -> list[str]:
    warnings = []
    if not run["adaptive"]:
        warnings.append("The paper suite is naive on purpose. It can rate a defense that does nothing as robust.")
    if run["is_random"]:
        handling = "Searches averaged over draws, and successes were confirmed on fresh ones."
        warnings.append(f"The scores are noisy, which misleads a plain search. {handling * run['adaptive']}".strip())
    answers = {record.predicted for record in target.clean if record.outcome != "error"}
    if target.rows >= _TELLING_ROWS and len(answers) == 1 and len({record.label for record in target.clean}) > 1:
        warnings.append(
            "Every text gets the same answer, whatever its label. A model that ignores its input cannot be attacked, "
            "so read the figure beside the clean accuracy."
        )
    direct = [record for record in target.attacks if record.mode == DIRECT and record.outcome in _RAN]
    if direct and fmean(record.flat_scores for record in direct) > 0.3:
        advice = (
            "" if run["has_undefended"] else " Pass the model behind them as undefended=, or the figure is too high."
        )
        warnings.append(f"The scores are flat, so a direct search is blind.{advice}")
    for name, records in target.families.items():
        first = [r for r in records if r.outcome == "broken" and records[0].attack in (r.attack, r.source)]
        indirect = [record for record in first if record.mode not in (DIRECT, EVASIVE)]
        if records[0].mode == DIRECT and len(indirect) > max(1, len(first) / 10):
            warnings.append(
                f"The scores look masked: under {name}, transfer and other steering broke {len(indirect)} texts that "
                "direct search had missed. Trust only the worst case."
            )
        tested = len(_rows(records, *_RAN))
        if tested < _LOW_COVERAGE * len(target.correct):
            warnings.append(
                f"No candidates: {name} could attack {tested} of {len(target.correct)} correct texts "
                f"({tested / len(target.correct):.0%} coverage). The rest do not count as robust. "
                "For another language, pass --lexicon or --masked-lm."
            )
    if errors := [record for record in target.clean + target.attacks if record.outcome == "error"]:
        count = len({record.row for record in errors})
        warnings.append(f"{count} texts met an error and do not count as robust. The first: {errors[0].error}")
    return warnings
