"""Any sequence classifier, cut where its head begins and run by its own forward pass."""

import threading
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from onfold.backbones.tokens import Batch
from onfold.core.errors import ModelError


class Visit(NamedTuple):
    """Called with the (tokens, width) states after block `layer`, and returns the states to go on with.

    Layer 0 is the word embeddings.
    """

    layer: int
    call: Callable[[Tensor], Tensor]


class _Reached(Exception):
    """Carries the head's input out of the forward pass."""


def reach(embed: Callable[[Visit], Tensor], layer: int) -> Tensor:
    """The states after one block, without running the later ones."""

    def stop(states: Tensor) -> Tensor:
        raise _Stopped(states)

    try:
        return embed(Visit(layer, stop))
    except _Stopped as stopped:
        return stopped.args[0]


class _Stopped(Exception):
    """Carries an inner layer's states out of the forward pass."""


class Cut:
    """The head is the top-level module that holds the last linear map onto the labels.

    Its input is the embedding: BERT's pooler output, RoBERTa's first-token state, XLNet's summary, or a
    decoder's last-token state.
    """

    def __init__(self, model: Any, pad_id: int, probe: Batch) -> None:
        self._model = model
        self._pad_id = pad_id
        self._head = _find_head(model)
        self._blocks = _find_blocks(model)
        self._time_first = model.config.model_type == "xlnet"
        # Hooks are shared state. They are attached only for the length of one pass, under this lock.
        self._lock = threading.Lock()
        self._takes_sequence = self._head_input(probe, None).dim() == 3
        self._scores_every_token = self._takes_sequence and isinstance(self._head, nn.Linear)
        self.reads_last_token = self._time_first or self._scores_every_token
        self.depth = len(self._blocks)

    def embed(self, batch: Batch, visit: Visit | None = None) -> Tensor:
        states = self._head_input(batch, visit).float()
        if not self._scores_every_token:
            return states[:, 0] if self._takes_sequence else states
        # transformers reads a decoder at its last token that is not the padding token.
        pad_id = self._model.config.pad_token_id
        positions = batch.positions if pad_id is None else batch.positions * (batch.ids != pad_id)
        return states[torch.arange(len(states)), batch.pad(positions, 0).amax(1)]

    def head(self, embeddings: Tensor) -> Tensor:
        states = embeddings.to(self._model.dtype)
        # Calling `forward` skips the hook that another thread's pass may have attached.
        return self._head.forward(states[:, None] if self._takes_sequence else states).flatten(1).float()

    def _head_input(self, batch: Batch, visit: Visit | None) -> Tensor:
        def stop(_module: nn.Module, inputs: tuple[Tensor, ...]) -> None:
            if threading.get_ident() == thread:
                raise _Reached(inputs[0])

        def apply(_module: nn.Module, _inputs: Any, output: Any) -> Any:
            if visit is None or threading.get_ident() != thread:
                return output
            if isinstance(output, Tensor):
                return self._visit(output, batch, visit)
            return (self._visit(output[0], batch, visit), *output[1:])

        thread = threading.get_ident()
        with self._lock, ExitStack() as hooks:
            hooks.enter_context(self._head.register_forward_pre_hook(stop))
            if visit:
                module = self._blocks[visit.layer - 1] if visit.layer else self._model.get_input_embeddings()
                hooks.enter_context(module.register_forward_hook(apply))
            try:
                self._model(**batch.model_inputs(self._pad_id, left=self._time_first))
            except _Reached as reached:
                return reached.args[0]
        raise ModelError(f"{type(self._model).__name__} never calls its head. Audit it as a function instead.")

    def _visit(self, padded: Tensor, batch: Batch, visit: Visit) -> Tensor:
        states = padded.transpose(0, 1) if self._time_first else padded
        mask = batch.mask(left=self._time_first)
        states = states.index_put((mask,), visit.call(states[mask].float()).to(states.dtype))
        return states.transpose(0, 1) if self._time_first else states


def _find_head(model: Any) -> nn.Module:
    for child in reversed(list(model.children())):
        linears = [module for module in child.modules() if isinstance(module, nn.Linear)]
        if child is not model.base_model and linears and linears[-1].out_features == model.config.num_labels:
            return child
    raise ModelError(
        f"{type(model).__name__} has no classification head. Use a model from AutoModelForSequenceClassification."
    )


def _find_blocks(model: Any) -> nn.ModuleList:
    depth = getattr(model.config, "num_hidden_layers", None)
    stacks = [module for module in model.modules() if isinstance(module, nn.ModuleList) and len(module) == depth]
    # With no stack or several, as in ALBERT or BART, "the states after block k" has no single meaning.
    return stacks[0] if len(stacks) == 1 else nn.ModuleList()
