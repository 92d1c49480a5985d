"""The fast path for BERT-like encoders on a CPU. It is exact to float32 rounding and checked on load.

Texts lie end to end without padding, matrix products go through oneDNN with weights laid out once, and the
last block is computed for the first token alone.
"""

import platform
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import groupby
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from onfold.backbones.cut import Visit
from onfold.backbones.devices import has_bfloat16
from onfold.backbones.tokens import Batch

_FAMILIES = ("bert", "roberta", "xlm-roberta", "camembert", "distilbert")
_BFLOAT16_WIDTH = 256
# torch's default float32 product is MKL's, which runs at under half of oneDNN's speed on AMD processors.
_ONEDNN = torch.backends.mkldnn.is_available() and platform.machine().lower() in ("x86_64", "amd64")


def supports(model: Any) -> bool:
    config = model.config
    return (
        config.model_type in _FAMILIES
        and type(model).__module__.startswith("transformers.")
        and model.device.type == "cpu"
        and model.dtype == torch.float32
        and (getattr(config, "hidden_act", None) or config.activation) == "gelu"
        and not getattr(config, "is_decoder", False)
        and all(type(module).__module__.startswith(("torch.nn.", "transformers.")) for module in model.modules())
    )


class Dense:
    """One frozen linear map, or several side by side. It multiplies and answers in `dtype`."""

    def __init__(self, *linears: nn.Linear, dtype: torch.dtype) -> None:
        self._weights = [linear.weight.detach() for linear in linears]
        self._dtype = dtype
        self._bias = torch.cat([linear.bias.detach() for linear in linears]).to(dtype)
        self._forward = _lay_out(torch.cat(self._weights).to(dtype))

    def __call__(self, states: Tensor, gelu: bool = False) -> Tensor:
        states = states.to(self._dtype)
        if not states.requires_grad:
            return self.multiply(states, gelu)
        states = _DenseWithGradient.apply(states, self)
        return functional.gelu(states) if gelu else states

    def multiply(self, states: Tensor, gelu: bool = False) -> Tensor:
        return _product(states, self._forward, self._bias, gelu)

    def pull_back(self, gradient: Tensor) -> Tensor:
        return _product(gradient.contiguous(), self._backward, None, False)

    @cached_property
    def _backward(self) -> Tensor:
        return _lay_out(torch.cat(self._weights).to(self._dtype).T.contiguous())


class _DenseWithGradient(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, states: Tensor, dense: Dense) -> Tensor:
        context.dense = dense
        return dense.multiply(states)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        return context.dense.pull_back(gradients[0]), None


def _lay_out(weight: Tensor) -> Tensor:
    return torch.ops.mkldnn._reorder_linear_weight(weight, None) if _ONEDNN else weight


def _product(states: Tensor, weight: Tensor, bias: Tensor | None, gelu: bool) -> Tensor:
    if _ONEDNN:
        return torch.ops.mkldnn._linear_pointwise(states, weight, bias, "gelu" if gelu else "none", [], "none")
    states = functional.linear(states, weight, bias)
    return functional.gelu(states) if gelu else states


def _rounded(*parts: Tensor) -> Tensor:
    """Rows joined, with zero rows up to one of few sizes. oneDNN builds and keeps a kernel for every size it meets."""
    rows = sum(map(len, parts))
    step = 1 << max(0, rows.bit_length() - 3) if rows < 256 else 32
    return torch.cat([*parts, parts[0].new_zeros(-rows % step, parts[0].shape[1])])


@dataclass(frozen=True)
class _Block:
    heads: int
    query_key_value: Dense
    mix: Dense
    mix_norm: nn.Module
    widen: Dense
    narrow: Dense
    out_norm: nn.Module

    def __call__(self, states: Tensor, batch: Batch, first_only: bool) -> Tensor:
        mixed = self.mix(self._attend(self.query_key_value(states).float(), batch, first_only)).float()
        states = self.mix_norm(mixed.add_(_rounded(states[batch.starts]) if first_only else states))
        return self.out_norm(self.narrow(self.widen(states, gelu=True)).float().add_(states))

    def _attend(self, projected: Tensor, batch: Batch, first_only: bool) -> Tensor:
        """Texts of one length attend together, so no mask is needed."""
        runs = [(len(list(run)), length) for length, run in groupby(batch.lengths)]
        parts = []
        real = projected[: len(batch.ids)].split([count * length for count, length in runs])
        for (count, length), part in zip(runs, real, strict=True):
            query, key, value = part.view(count, length, 3, self.heads, -1).permute(2, 0, 3, 1, 4)
            attended = functional.scaled_dot_product_attention(query[:, :, :1] if first_only else query, key, value)
            parts.append(attended.transpose(1, 2).reshape(-1, projected.shape[1] // 3))
        return _rounded(*parts)


class PackedEncoder:
    """`dtype` is that of the matrix products. Attention and the states between blocks stay in float32."""

    def __init__(self, model: Any, dtype: torch.dtype = torch.float32) -> None:
        self._model = model
        self._embeddings = model.base_model.embeddings
        heads, dense = model.config.num_attention_heads, partial(Dense, dtype=dtype)
        if model.config.model_type == "distilbert":
            self._blocks = [_distilbert_block(layer, heads, dense) for layer in model.base_model.transformer.layer]
        else:
            self._blocks = [_bert_block(layer, heads, dense) for layer in model.base_model.encoder.layer]

    @cached_property
    def in_bfloat16(self) -> "PackedEncoder | None":
        """A twin with faster products, where the processor has them and they are most of the work."""
        gains = has_bfloat16(self._model.device) and self._model.config.hidden_size >= _BFLOAT16_WIDTH
        return PackedEncoder(self._model, torch.bfloat16) if gains else None

    def embed(self, batch: Batch, visit: Visit | None = None) -> Tensor:
        """The same embedding as `Cut.embed`."""
        first = self.states(batch, visit, first_only=True)
        if self._model.config.model_type == "distilbert":
            return self._model.pre_classifier(first).relu()
        pooler = self._model.base_model.pooler if self._model.config.model_type == "bert" else None
        return first if pooler is None else pooler(first[:, None])

    def states(self, batch: Batch, visit: Visit | None = None, first_only: bool = False) -> Tensor:
        """The last block's output for every token, or for the first of each text."""
        states = self._embeddings.word_embeddings(batch.ids)
        if visit and visit.layer == 0:
            states = visit.call(states)
        states = _rounded(self._embeddings.LayerNorm(states + self._places(batch)))
        for layer, block in enumerate(self._blocks, 1):
            visiting = visit if visit and visit.layer == layer else None
            if first_only and layer == len(self._blocks) and not visiting:
                return block(states, batch, first_only=True)[: len(batch.rows)]
            states = block(states, batch, first_only=False)
            states = _rounded(visiting.call(states[: len(batch.ids)])) if visiting else states
        return states[batch.starts] if first_only else states[: len(batch.ids)]

    def _places(self, batch: Batch) -> Tensor:
        table, positions = self._embeddings.position_embeddings, batch.positions
        if table.padding_idx is not None:
            # RoBERTa counts only the tokens that are not its padding token, which a text may spell out.
            real = (batch.ids != table.padding_idx).long()
            counts = real.cumsum(0)
            positions = (counts - (counts - real)[batch.starts][batch.owners]) * real + table.padding_idx
        places = table(positions)
        if hasattr(self._embeddings, "token_type_embeddings"):
            types = self._embeddings.token_type_embeddings
            places = places + (types.weight[0] if batch.types is None else types(batch.types))
        return places


def _bert_block(layer: Any, heads: int, dense: Callable[..., Dense]) -> _Block:
    attention, mix = layer.attention.self, layer.attention.output
    return _Block(
        heads,
        dense(attention.query, attention.key, attention.value),
        dense(mix.dense),
        mix.LayerNorm,
        dense(layer.intermediate.dense),
        dense(layer.output.dense),
        layer.output.LayerNorm,
    )


def _distilbert_block(layer: Any, heads: int, dense: Callable[..., Dense]) -> _Block:
    attention = layer.attention
    return _Block(
        heads,
        dense(attention.q_lin, attention.k_lin, attention.v_lin),
        dense(attention.out_lin),
        layer.sa_layer_norm,
        dense(layer.ffn.lin1),
        dense(layer.ffn.lin2),
        layer.output_layer_norm,
    )
