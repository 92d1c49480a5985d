"""From gradients at tokens to gradients at words."""

from bisect import bisect_right
from collections.abc import Sequence

import torch
from torch import Tensor

from onfold.backbones.tokens import Tokens
from onfold.lexicon.words import Span


def sum_by_span(tokens: Tokens, gradients: Tensor, spans: Sequence[Span], field: int, offset: int = 0) -> Tensor:
    """(spans, width). The tokens are those of a window that begins `offset` characters into the field."""
    starts = [span.start for span in spans]
    owners = []
    for token_field, _, end in tokens.spans:
        site = bisect_right(starts, offset + end - 1) - 1
        owners.append(site if token_field == field and site >= 0 and offset + end <= spans[site].end else len(spans))
    totals = gradients.new_zeros(len(spans) + 1, gradients.shape[1])
    return totals.index_add(0, torch.tensor(owners, device=totals.device), gradients)[:-1]
