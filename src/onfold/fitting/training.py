"""Fine-tuning a base model into a classifier."""

import json
import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from onfold.backbones.descent import Descent, label_loss
from onfold.backbones.devices import mixed_precision, seeded
from onfold.backbones.loading import load_pretrained, load_tokenizer, quiet_transformers, token_limit
from onfold.backbones.tokens import Batch, Tokenizer, Tokens, batches, shuffled_by_length
from onfold.core.errors import DataError
from onfold.core.files import staged, write_json, write_text
from onfold.core.progress import log, progress
from onfold.core.settings import TrainSettings
from onfold.core.task import YES, Task
from onfold.core.texts import fields
from onfold.data import sampling
from onfold.data.labels import Labelled


@dataclass(frozen=True)
class Trial:
    learning_rate: float
    epoch: int
    validation_accuracy: float


def train_classifier(
    base: str, data: Labelled, task: Task, out: Path, settings: TrainSettings, device: torch.device
) -> Trial:
    """Save the best epoch of the best learning rate to `out`, with the rows that it was not trained on."""
    if len(data.texts) < 10:
        raise DataError(f"Training needs at least 10 labelled rows and the data has {len(data.texts)}. Add more.")
    held_out = min(len(data.texts) - 1, math.ceil(settings.validation_share * len(data.texts)))
    train, validation = map(data.take, sampling.split(data.truth, held_out, settings.seed))
    tokenizer = load_tokenizer(base)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    trials: list[Trial] = []
    with staged(out) as folder, quiet_transformers():
        for rate in settings.learning_rate:
            with seeded(settings.seed):
                model = _new_classifier(base, task, tokenizer.pad_token_id, device)
                tokenizer.model_max_length = min(settings.max_length, token_limit(model, tokenizer))
                tokenize = Tokenizer(tokenizer, tokenizer.model_max_length)
                for epoch in _epochs(model, tokenize(train.texts), train.truth, task, rate, settings):
                    accuracy = _accuracy(model, tokenize(validation.texts), validation.truth, task)
                    log.info("Learning rate %g, epoch %d: validation accuracy %.1f%%", rate, epoch, 100 * accuracy)
                    if all(accuracy > trial.validation_accuracy for trial in trials):
                        model.save_pretrained(folder)
                    trials.append(Trial(rate, epoch, accuracy))
        tokenizer.save_pretrained(folder)
        write_text(folder / "validation.jsonl", "".join(_as_lines(validation, task)))
        write_json(folder / "training.json", {"settings": asdict(settings), "trials": list(map(asdict, trials))})
    return max(trials, key=lambda trial: trial.validation_accuracy)


def _new_classifier(base: str, task: Task, pad_id: int, device: torch.device) -> Any:
    config = load_pretrained(transformers.AutoConfig, base)
    config.id2label = dict(enumerate(task.labels))
    config.label2id = {label: index for index, label in enumerate(task.labels)}
    config.problem_type = "multi_label_classification" if task.multi_label else "single_label_classification"
    config.pad_token_id = pad_id
    # Drawing the attention dropout mask is most of a CPU step on long texts. The other dropouts stay.
    for name in ("attention_probs_dropout_prob", "attention_dropout", "attn_pdrop"):
        if hasattr(config, name):
            setattr(config, name, 0.0)
    auto_class = transformers.AutoModelForSequenceClassification
    options = {"dtype": torch.float32, "ignore_mismatched_sizes": True}
    # On a CPU the fused attention kernel has a slow backward pass in bfloat16.
    attention = "eager" if device.type == "cpu" else None
    return load_pretrained(auto_class, base, config=config, attn_implementation=attention, **options).to(device)


def _epochs(
    model: Any, tokens: list[Tokens], truth: np.ndarray, task: Task, rate: float, settings: TrainSettings
) -> Iterator[int]:
    """Train, pausing after each epoch."""
    steps = settings.epochs * math.ceil(len(tokens) / settings.batch_size)
    descent = Descent(model.parameters(), rate, steps, steps // 16)
    targets = torch.as_tensor(truth, device=model.device)
    with progress("Training", steps, "step") as bar:
        for epoch in range(1, settings.epochs + 1):
            model.train()
            for rows in shuffled_by_length(tokens, settings.batch_size):
                with mixed_precision(model.device):
                    logits = _forward(model, Batch(rows, [tokens[row] for row in rows], model.device))
                label_loss(logits.float(), targets[rows], task).backward()
                descent.step()
                bar.update()
            model.eval()
            yield epoch


def _forward(model: Any, batch: Batch) -> torch.Tensor:
    return model(**batch.model_inputs(model.config.pad_token_id, left=model.config.model_type == "xlnet")).logits


@torch.inference_mode()
def _accuracy(model: Any, tokens: list[Tokens], truth: np.ndarray, task: Task) -> float:
    right = 0
    for batch in batches(tokens, model.device):
        with mixed_precision(model.device):
            logits = _forward(model, batch)
        right += int(task.correct(logits.float().cpu().numpy(), truth[batch.rows]).sum())
    return right / len(tokens)


def _as_lines(data: Labelled, task: Task) -> Iterator[str]:
    for text, truth in zip(data.texts, data.truth, strict=True):
        names = [label for label, value in zip(task.labels, truth, strict=True) if value == YES]
        cells = dict(zip(("text", "text_pair"), fields(text), strict=False))
        yield json.dumps(cells | {"label": names if task.multi_label else names[0]}) + "\n"
