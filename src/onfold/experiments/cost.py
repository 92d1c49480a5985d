"""Roughly how long the unfinished part of a grid will take, from operation counts and this machine's speed."""

import time
from dataclasses import dataclass
from statistics import fmean

import torch
import transformers

from onfold.auditing.folder import REPORT
from onfold.backbones.devices import mixed_precision
from onfold.backbones.loading import load_pretrained
from onfold.core.settings import AuditSettings, FitSettings, StudySettings, TrainSettings, build
from onfold.core.texts import fields
from onfold.experiments.grid import Cell
from onfold.experiments.inputs import Places, Rows
from onfold.fitting.plan import make_plan
from onfold.lexicon.words import LONG_TEXT_WORDS

_TOKENS_A_WORD = 1.3
# Forward passes that cost as much as one step of training.
_STEP = 3
_QUERIES_A_WORD, _QUERIES_LONG = 5, 400
# An encoder reaches about this share of the speed of one large product.
_EFFICIENCY = 0.65
_FAMILIES = {"standard": 4, "paper": 4, "quick": 1}
# The operations of one step of TMD's convolutional networks, for each point of a batch.
_CONV_STEP = 2e9
_SMALL_NETWORK_SECONDS = 60


@dataclass(frozen=True)
class Estimate:
    cells: int
    finished: int
    training_seconds: float
    fitting_seconds: float
    attack_seconds: float

    def __str__(self) -> str:
        parts = {"training": self.training_seconds, "fitting": self.fitting_seconds, "attacks": self.attack_seconds}
        details = ", ".join(f"{name} {_duration(seconds)}" for name, seconds in parts.items())
        return (
            f"{self.finished} of {self.cells} cells are finished. On this machine alone the rest takes about "
            f"{_duration(sum(parts.values()))} ({details}), give or take a factor of three."
        )


def estimate(jobs: list[tuple[Cell, Places]], rows: dict[str, Rows], device: torch.device) -> Estimate:
    pending = [(cell, places) for cell, places in jobs if not places.is_finished]
    speed = _operations_a_second(device) if pending else 1.0
    training, fitting, attacks, sizes = 0.0, 0.0, 0.0, {}
    for cell, places in pending:
        data, model = rows[cell.data], cell.grid.models[cell.model]
        if places.model not in sizes:
            sizes[places.model] = _size(cell, data)
            if model.base and not places.model.exists():
                settings = build(TrainSettings, cell.training)
                steps = settings.epochs * len(settings.learning_rate) * len(data.train)
                training += _STEP * steps * sizes[places.model][1] / speed
        words, text = sizes[places.model]
        texts = min(len(data.train), cell.grid.defenses[cell.defense].train_rows or len(data.train))
        stages = make_plan(build(FitSettings, cell.fitting), cell.settings).stages if cell.fitting else {}
        if not places.guard.exists():
            fitting += sum(
                _fitting(vars(stage), texts, text, words) / speed + _SMALL_NETWORK_SECONDS for stage in stages.values()
            )
        votes = max([1, *(getattr(stage, "votes", 1) for stage in stages.values())])
        queries = sum(
            _queries(build(AuditSettings, options), words, len(data.test), bool(stages))
            for name, options in cell.audits.items()
            if not (places.audits[name] / REPORT).exists()
        )
        queries += 0 if cell.study is None else build(StudySettings, cell.study).rows * words * _QUERIES_A_WORD
        attacks += (queries + len(data.test)) * votes * text / speed
    return Estimate(len(jobs), len(jobs) - len(pending), training, fitting, attacks)


def _size(cell: Cell, data: Rows) -> tuple[float, float]:
    """A text's words, and the operations of one pass over it."""
    model = cell.grid.models[cell.model]
    config = load_pretrained(transformers.AutoConfig, str(model.base or model.classifier))
    words = fmean(sum(len(part.split()) for part in fields(row.text)) for row in data.test)
    tokens = min(words * _TOKENS_A_WORD + 2, build(TrainSettings, cell.training).max_length if model.base else 512)
    return words, tokens * 24 * config.num_hidden_layers * config.hidden_size**2


def _fitting(settings: dict[str, float | str], texts: int, text: float, words: float) -> float:
    def count(key: str) -> float:
        return float(settings.get(key, 0))

    searches = count("ascent_steps") + count("hull_steps") + count("search_steps") + 1
    networks = _CONV_STEP * count("epochs") * max(1, count("search")) if settings.get("network") == "conv" else 0
    adapters = 2 * _STEP * text * count("adapter_tokens") / (words * _TOKENS_A_WORD + 2)
    return texts * (text * (1 + _STEP * count("retrain_epochs") * searches) + networks) + adapters


def _queries(settings: AuditSettings, words: float, rows: int, guarded: bool) -> float:
    attacks = len(settings.attack) or len(settings.family) or _FAMILIES[settings.suite]
    each = _QUERIES_LONG if words > LONG_TEXT_WORDS else words * _QUERIES_A_WORD
    return min(settings.rows, rows) * attacks * each * (2 if guarded else 1)


def _operations_a_second(device: torch.device) -> float:
    size = 768 if device.type == "cpu" else 4096
    matrix, times = torch.ones(size, size, device=device), []
    for _ in range(5):
        start = time.perf_counter()
        with mixed_precision(device):
            # Reading an entry waits for a GPU to finish.
            float((matrix @ matrix)[0, 0])
        times.append(time.perf_counter() - start)
    return _EFFICIENCY * 2 * size**3 / min(times)


def _duration(seconds: float) -> str:
    if seconds < 90 * 60:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} h" if seconds < 48 * 3600 else f"{seconds / 86400:,.0f} days"
