"""Settings, declared once for the API, the command line and the saved JSON. Importing this is cheap."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Annotated, Any, Literal, TypeVar, cast, get_origin

from annotated_types import Ge, Gt, Interval, MinLen

from onfold.core.errors import SettingsError

Count = Annotated[int, Ge(1)]
Whole = Annotated[int, Ge(0)]
Positive = Annotated[float, Gt(0)]
Weight = Annotated[float, Ge(0)]
Share = Annotated[float, Interval(gt=0, le=1)]
Rate = Annotated[float, Interval(gt=0, lt=1)]
OnFlag = Literal["purify", "mark", "reject"]

MASKED_LM = "distilbert/distilbert-base-uncased"
SIMILARITY_MODEL = "sentence-transformers/all-MiniLM-L6-v2"

S = TypeVar("S")


def build(kind: type[S], values: Mapping[str, Any]) -> S:
    """Check `values` against a settings class, converting strings such as "30" on the way."""
    from pydantic import TypeAdapter, ValidationError

    _refuse_unknown(values, kind)
    lists = {field.name for field in fields(cast(Any, kind)) if get_origin(field.type) is tuple}
    values = {key: _plain(value) for key, value in values.items()}
    values |= {key: (values[key],) for key in lists if isinstance(values.get(key), str | float | int)}
    try:
        return TypeAdapter(kind).validate_python(values)
    except ValidationError as error:
        problem = error.errors()[0]
        raise SettingsError(f"Bad value {problem['input']!r} for {problem['loc'][0]}. {problem['msg']}.") from None


def divide(values: Mapping[str, Any], *kinds: type) -> list[Any]:
    """Build each settings class from the `values` that it has a field for."""
    _refuse_unknown(values, *kinds)
    return [build(kind, {key: values[key] for key in field_names(kind) if key in values}) for kind in kinds]


def field_names(kind: type) -> list[str]:
    return [field.name for field in fields(kind)]


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {str(key): str(entry) for key, entry in value.items()}
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _refuse_unknown(values: Mapping[str, Any], *kinds: type) -> None:
    known = sorted({name for kind in kinds for name in field_names(kind)})
    for key in values:
        if key not in known:
            raise SettingsError(f"Unknown setting {key!r}. Choose from: {', '.join(known) or '(there are none)'}.")


@dataclass(frozen=True, kw_only=True)
class TableSettings:
    """How to read a table.

    Parameters
    ----------
    text_column
        The column of texts, if its name is not a usual one.
    pair_column
        The column of second texts, for sentence pairs.
    label_column
        The column of labels, if its name is not a usual one.
    label_map
        The data's labels as the model's, such as 'ham=LABEL_1,spam=LABEL_0'.
    split
        The split of a hub data set, or the sheet of a workbook.
    """

    text_column: str | None = None
    pair_column: str | None = None
    label_column: str | None = None
    label_map: str | dict[str, str] | None = None
    split: str | None = None


@dataclass(frozen=True, kw_only=True)
class TrainSettings:
    """How to fine-tune.

    Parameters
    ----------
    epochs
        Passes over the data. The one with the best validation accuracy is kept.
    learning_rate
        Peak learning rate. Give several to search among them.
    batch_size
        Texts in a step.
    max_length
        Tokens that the model reads, in training and afterwards.
    validation_share
        Share of the rows held out and saved beside the model.
    labels
        Names for labels that the data gives as 0, 1, ..., in that order.
    seed
        Seed for the split, the order of rows and the new head.
    """

    epochs: Count = 2
    learning_rate: tuple[Positive, ...] = (5e-5,)
    batch_size: Count = 32
    max_length: Annotated[int, Ge(8)] = 256
    validation_share: Rate = 0.1
    labels: tuple[str, ...] = ()
    seed: Whole = 0


@dataclass(frozen=True, kw_only=True)
class FitSettings:
    """What to fit.

    Parameters
    ----------
    defense
        auto, tmd, mc2f or another defense's name, or several joined by '+'.
    detector
        The defense that flags texts, if not the one that purifies them.
    on_flag
        What happens to a flagged text. By default it is purified if there is a purifier.
    protect
        A label that must not be hidden by padding: a long text gets its worst window for it.
    max_clean_drop
        Points of held-out accuracy that 'auto' and the word-level model may lose.
    max_flag_rate
        Share of clean held-out texts that may be flagged.
    time_budget
        Minutes that 'auto' may take. It shortens or leaves out the stages that do not fit.
    lexicon
        A neighbour table or word vectors, used beside WordNet.
    masked_lm
        The model that proposes the swaps in context which the word-level model learns from and is tried with.
    seed
        Seed for the split and for every network.
    """

    defense: str = "auto"
    detector: str | None = None
    on_flag: OnFlag | None = None
    protect: str | None = None
    max_clean_drop: Weight = 0.5
    max_flag_rate: Rate = 0.02
    time_budget: Positive = 20
    lexicon: str | None = None
    masked_lm: str = MASKED_LM
    seed: Whole = 0


@dataclass(frozen=True, kw_only=True)
class AuditSettings:
    """What to attack with, and within which limits.

    Parameters
    ----------
    suite
        'standard' is adaptive and thorough, 'quick' is a first look, 'paper' is the papers' naive protocol.
    attack
        Run these attacks instead of the suite's, under the suite's limits.
    family
        Run only these families of the suite: words, masked-lm, characters, insertion.
    rows
        Size of the seeded sample.
    seed
        Seed for the sample and the attacks.
    field
        Which text of a pair to attack: 1 or 2.
    target_label
        The attacker wants this label, not just any wrong one.
    protect
        The attacker wants texts of this label to score under --threshold.
    threshold
        Probability at which you act on the protected label.
    confidence
        The attacker goes on until the wrong label is this probable.
    max_changed
        Share of words that may change. By default 0.3, and 0.1 past 100 words.
    max_queries
        Queries for each attack on a text. By default 1,000 past 100 words.
    lexicon
        A neighbour table (.json) or word vectors (text) for TextFooler's candidates.
    masked_lm
        The model that proposes words for BERT-Attack and BAE.
    similarity_model
        The model that judges whether two texts are similar.
    full_precision
        Search in full precision even where half precision is faster and gives the same answers.
    """

    suite: Literal["quick", "standard", "paper"] = "standard"
    attack: tuple[str, ...] = ()
    family: tuple[Literal["words", "masked-lm", "characters", "insertion"], ...] = ()
    rows: Count = 200
    seed: Whole = 0
    field: Annotated[int, Interval(ge=1, le=2)] = 2
    target_label: str | None = None
    protect: str | None = None
    threshold: Rate = 0.5
    confidence: Rate | None = None
    max_changed: Share | None = None
    max_queries: Count | None = None
    lexicon: str | None = None
    masked_lm: str = MASKED_LM
    similarity_model: str = SIMILARITY_MODEL
    full_precision: bool = False


@dataclass(frozen=True, kw_only=True)
class StudySettings:
    """What the geometry study attacks with.

    Parameters
    ----------
    attack
        The attack whose texts are studied.
    rows
        Rows to attack, and at most a quarter of the data. The others give the manifold and the controls.
    lexicon
        A neighbour table or word vectors, used beside WordNet.
    seed
        Seed for the sample, the attack and the maps.
    """

    attack: str = "fast-inflected"
    rows: Count = 200
    lexicon: str | None = None
    seed: Whole = 0


@dataclass(frozen=True, kw_only=True)
class ExperimentSettings:
    """What to change in a grid.

    Parameters
    ----------
    data
        The folder that the grid's paths start from. By default, its own.
    lexicon
        A neighbour table or word vectors, instead of the grid's.
    rows
        Attack at most this many rows in each cell.
    estimate
        Only say how long it would take.
    """

    data: str | None = None
    lexicon: str | None = None
    rows: Count | None = None
    estimate: bool = False


@dataclass(frozen=True, kw_only=True)
class ClusterSettings:
    """Where to run, with the ray extra.

    Parameters
    ----------
    workers
        Processes that share the work, each with its own model, and a GPU if there are any.
    address
        A Ray cluster's address, or 'auto'. Without it, workers start on this machine.
    """

    workers: Count | None = None
    address: str | None = None

    @property
    def is_used(self) -> bool:
        return bool(self.workers or self.address)


@dataclass(frozen=True, kw_only=True)
class ServeSettings:
    """Where to listen, and what to accept.

    Parameters
    ----------
    host
        The address to bind. Only this machine can reach the default.
    port
        The port to bind.
    api_key
        Require 'Authorization: Bearer KEY'. By default, the ONFOLD_API_KEY variable.
    shadow
        Answer with the undefended model, and count where the guard disagrees.
    max_batch
        Texts in a request.
    max_characters
        Characters in a text.
    max_body
        Bytes in a request.
    max_waiting
        Requests in the queue, past which the answer is 429.
    """

    host: str = "127.0.0.1"
    port: Annotated[int, Interval(ge=0, le=65535)] = 8000
    api_key: Annotated[str, MinLen(1)] | None = None
    shadow: bool = False
    max_batch: Count = 32
    max_characters: Count = 50_000
    max_body: Count = 2_000_000
    max_waiting: Count = 512
