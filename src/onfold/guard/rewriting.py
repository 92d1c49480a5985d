"""A guard's rewriters, applied one after another."""

from collections.abc import Sequence

from onfold.core.texts import Text, fields, with_field
from onfold.defenses.base import Rewriter


def rewrite_text(rewriters: Sequence[Rewriter], text: Text) -> tuple[Text, list[str], bool]:
    """The rewritten text, the reasons, and whether any of them is a sign of attack."""
    reasons: dict[str, None] = {}
    flagged = False
    for rewriter in rewriters:
        for index, part in enumerate(fields(text)):
            result = rewriter.rewrite(part)
            text, flagged = with_field(text, index, result.text), flagged or result.flagged
            reasons |= dict.fromkeys(result.reasons)
    return text, list(reasons), flagged


def rewrite_word(rewriters: Sequence[Rewriter], word: str) -> str:
    for rewriter in rewriters:
        word = rewriter.rewrite(word).text
    return word
