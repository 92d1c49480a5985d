"""The loss and the optimiser with which every encoder here is trained."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.nn import functional

from onfold.core.task import UNKNOWN, Task


def label_loss(logits: Tensor, truth: Tensor, task: Task) -> Tensor:
    if task.multi_label:
        known = truth != UNKNOWN
        return functional.binary_cross_entropy_with_logits(logits[known], truth[known].float())
    return functional.cross_entropy(logits, truth.float())


class Descent:
    """AdamW with clipped gradients. The rate rises over `warm_up` steps, and falls to zero at `steps`.

    `steps` may be lowered during the warm-up.
    """

    def __init__(self, parameters: Iterable[nn.Parameter], rate: float, steps: int, warm_up: int) -> None:
        self.steps = steps
        self._warm_up = warm_up
        self._parameters = [parameter for parameter in parameters if parameter.requires_grad]
        self._optimizer = torch.optim.AdamW(self._parameters, rate, fused=True)
        self._schedule = torch.optim.lr_scheduler.LambdaLR(self._optimizer, self._share_of_rate)

    def step(self) -> None:
        nn.utils.clip_grad_norm_(self._parameters, 1.0)
        self._optimizer.step()
        self._schedule.step()
        self._optimizer.zero_grad()

    def _share_of_rate(self, step: int) -> float:
        if step < self._warm_up:
            return step / self._warm_up
        return max(0, self.steps - step) / max(1, self.steps - self._warm_up)
