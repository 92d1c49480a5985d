"""Loading Hugging Face checkpoints, and telling when one has changed."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers

from onfold.core.errors import ModelError, first_line
from onfold.core.seeds import digest
from onfold.core.task import Task


@contextmanager
def quiet_transformers() -> Iterator[None]:
    """Hide load reports and bars. What matters in them is checked here and raised."""
    logging = transformers.logging
    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()


def load_pretrained(auto_class: Any, source: str, **options: Any) -> Any:
    if not Path(source).is_dir() and (Path(source).exists() or source.startswith((".", os.sep, "~"))):
        raise ModelError(f"There is no model folder {source}. Give a folder with a config.json, or a hub id.")
    try:
        with quiet_transformers():
            return auto_class.from_pretrained(source, trust_remote_code=False, **options)
    # Hub, file, JSON and safetensors failures share no base class.
    except Exception as error:
        raise ModelError(
            f"Cannot load the model {source}: {first_line(error)} Check the hub id or the folder."
        ) from error


def load_tokenizer(source: str) -> Any:
    tokenizer = load_pretrained(transformers.AutoTokenizer, source)
    # Without its files, transformers makes a tokenizer that knows the special tokens only.
    if len(tokenizer) <= len(tokenizer.all_special_tokens):
        raise ModelError(f"{source} has no tokenizer files. Save them there with tokenizer.save_pretrained().")
    return tokenizer


def load_classifier(source: str) -> Any:
    model, report = load_pretrained(
        transformers.AutoModelForSequenceClassification, source, dtype=torch.float32, output_loading_info=True
    )
    if missing := sorted(report["missing_keys"]):
        raise ModelError(
            f"{source} has no weights for {', '.join(missing[:3])}, so its answers would be random. "
            "Use a fine-tuned classifier, or make one with `onfold train`."
        )
    return model


def task_of(config: Any) -> Task:
    """The labels, read by the transformers pipeline's rule for sigmoid or softmax."""
    if config.problem_type == "regression":
        raise ModelError("This model predicts a number, not a label. Use a classifier.")
    labels = tuple(str(config.id2label[index]) for index in range(config.num_labels))
    return Task(labels, multi_label=config.problem_type == "multi_label_classification" or len(labels) == 1)


def token_limit(model: Any, tokenizer: Any) -> int:
    positions = getattr(model.config, "max_position_embeddings", None) or -1
    table = getattr(getattr(model.base_model, "embeddings", None), "position_embeddings", None)
    if getattr(table, "padding_idx", None) is not None:
        # RoBERTa numbers positions from just past the padding index.
        positions -= getattr(table, "padding_idx", 0) + 1
    return min((limit for limit in (positions, tokenizer.model_max_length) if 0 < limit < 10**7), default=512)


def fingerprint(model: Any, tokenizer: Any) -> dict[str, str]:
    """Digests of what decides a model's answers. Parameter names are left out: transformers renames them."""
    weights = [hashlib.sha256(p.detach().float().cpu().contiguous().numpy()).hexdigest() for p in model.parameters()]
    task = task_of(model.config)
    return {
        "weights": digest(sorted(weights)),
        "vocabulary": digest(tokenizer.get_vocab()),
        "labels": digest([task.labels, task.multi_label]),
    }
