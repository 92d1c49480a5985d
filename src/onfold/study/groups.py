"""The texts that the study compares."""

from dataclasses import dataclass
from random import Random

import numpy as np
from scipy.optimize import linear_sum_assignment

from onfold.auditing.records import CLEAN, Record
from onfold.backbones.backbone import Backbone, Encoded
from onfold.core.errors import DataError
from onfold.core.texts import Text, fields, with_field
from onfold.lexicon.swaps import Synonyms, random_swaps
from onfold.lexicon.words import apply_edits

MIN_GROUP = 8


@dataclass(frozen=True)
class Groups:
    """All of one size, and none of them used to learn the manifold, which `reference` is for."""

    clean: Encoded
    attacked: Encoded
    substituted: Encoded
    other_clean: Encoded
    unsure: Encoded
    reference: list[Text]


def make_groups(records: list[Record], texts: list[Text], backbone: Backbone, synonyms: Synonyms, seed: int) -> Groups:
    rng = Random(seed)
    broken = list({record.row: record for record in records if record.outcome == "broken"}.values())
    sampled = {record.text for record in records if record.attack == CLEAN}
    rest = [text for text in dict.fromkeys(texts) if text not in sampled]
    rng.shuffle(rest)
    pool, reference = backbone.encode_all(rest[: len(rest) // 2]), rest[len(rest) // 2 :]
    broken = broken[: len(pool.texts) // 2]
    if len(broken) < MIN_GROUP:
        raise DataError(f"The study needs {MIN_GROUP} successful attacks and got {len(broken)}. Give it more rows.")
    attacked = backbone.encode([record.adversarial for record in broken])
    # An attack stops just past the boundary, so clean texts that are as near to it are the fair control.
    wanted, offered = (backbone.task.confidence(group.logits.cpu().numpy()) for group in (attacked, pool))
    matched = linear_sum_assignment(np.abs(wanted[:, None] - offered))[1]
    return Groups(
        clean=backbone.encode([record.text for record in broken]),
        attacked=attacked,
        substituted=backbone.encode([_substitute(record, synonyms, rng) for record in broken]),
        other_clean=pool.take(range(len(broken))),
        unsure=pool.take(matched.tolist()),
        reference=reference,
    )


def _substitute(record: Record, synonyms: Synonyms, rng: Random) -> Text:
    """As many swaps as the attack made, at random."""
    text = fields(record.text)[record.field_index]
    edits = random_swaps(text, len(record.edits), synonyms, rng)
    return with_field(record.text, record.field_index, apply_edits(text, edits))
