"""An audit's summary in words, the same in the terminal and on the page."""

from collections.abc import Sequence
from typing import Any, NamedTuple

Summary = dict[str, Any]

_FAMILIES = {
    "words": "Word swaps",
    "masked-lm": "Masked-LM swaps",
    "characters": "Character edits",
    "insertion": "Inserted words",
}


class Figure(NamedTuple):
    value: float
    interval: Sequence[float]
    coverage: float = 1.0

    @property
    def text(self) -> str:
        if not self.coverage:
            return "no candidates"
        return f"{self.value:.1%} ({100 * self.interval[0]:.0f}-{100 * self.interval[1]:.0f})"


def family_title(name: str) -> str:
    return _FAMILIES.get(name, name)


def comparison_rows(summary: Summary) -> list[tuple[str, list[Figure]]]:
    """Each line of the before/after table, the undefended model first."""
    sides = [summary["undefended"], summary] if "undefended" in summary else [summary]
    rows = [("Clean text", [Figure(side["clean_accuracy"], side["clean_interval"]) for side in sides])]
    for name in summary["families"] if len(summary["families"]) > 1 else ():
        rows.append((family_title(name), [_worst_case(side["families"][name], side) for side in sides]))
    title = "Worst case" if summary["adaptive"] else "Worst of the naive attacks"
    return [*rows, (title, [_worst_case(side, side) for side in sides])]


def verdict(summary: Summary) -> str:
    if not summary["clean_accuracy"]:
        return "No text was classified correctly even without an attack, so there was nothing to attack."
    if not summary["coverage"]:
        return "No attack had candidates for these texts, so robustness was not measured."
    attack = "adaptive attack" if summary["adaptive"] else "the papers' naive attacks"
    aim = "" if summary["goal"] == "any wrong label" else f" aiming at {summary['goal']}"
    worst = summary["worst_case_accuracy"]
    if "undefended" not in summary:
        return f"Under {attack}{aim}, accuracy goes from {summary['clean_accuracy']:.1%} to {worst:.1%}."
    gain, p_value = summary["comparison"]["gain"], summary["comparison"]["p_value"]
    change = f"a {'gain' if gain > 0 else 'loss'} of {100 * abs(gain):.1f} points" if p_value < 0.05 else None
    return (
        f"Under {attack}{aim}, the guard keeps {worst:.1%} accuracy and the undefended model "
        f"{summary['undefended']['worst_case_accuracy']:.1%}: {change or 'no measurable difference'} "
        f"(paired test, p = {p_value:.2g})."
    )


def findings(summary: Summary) -> list[str]:
    """What the audit found beside accuracy."""
    return [*_certificate_sentences(summary), *_detection_sentences(summary)]


def _certificate_sentences(summary: Summary) -> list[str]:
    if "certified" not in summary:
        return []
    certified = summary["certified"]
    share = Figure(certified["accuracy"], certified["interval"]).text
    broken = f" {certified['violations']} attacks broke a certificate: please report this bug." * bool(
        certified["violations"]
    )
    return [f"{share} of texts are right and certified against {certified['scope']}.{broken}"]


def _detection_sentences(summary: Summary) -> list[str]:
    detection = summary.get("detection")
    if not detection:
        return []
    either = Figure(detection["right_or_flagged"], detection["right_or_flagged_interval"])
    sentences = [
        f"It flags {detection['clean_flag_rate']:.1%} of clean texts. Under attack, {either.text} of texts stay right "
        "or are flagged."
    ]
    if "detector" in detection:
        ours, control = detection["detector"], detection["low_confidence"]
        sentences.append(
            f"On {detection['attacks']} attacks that ignore it, the detector has AUROC {ours['auroc']:.2f} and catches "
            f"{ours['detected']:.0%} at {detection['false_flag_rate']:.0%} false flags; low confidence alone has "
            f"{control['auroc']:.2f} and catches {control['detected']:.0%}."
        )
    return sentences


def _worst_case(figures: Summary, side: Summary) -> Figure:
    coverage = figures["coverage"] if side["clean_accuracy"] else 1.0
    return Figure(figures["worst_case_accuracy"], figures["worst_case_interval"], coverage)
