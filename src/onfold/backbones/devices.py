"""Where a model runs, in what precision, and with which random numbers."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import torch

from onfold.core.errors import SettingsError


def resolve_device(name: str | torch.device) -> torch.device:
    present = {"cuda": torch.cuda.device_count(), "mps": int(torch.backends.mps.is_available()), "cpu": 1}
    usable = [kind for kind, count in present.items() if count]
    kind, _, index = str(name).lower().partition(":")
    if kind == "auto":
        return torch.device(usable[0])
    if kind not in usable or (index and not (index.isdecimal() and int(index) < present[kind])):
        raise SettingsError(f"The device {str(name)!r} is not available here. Choose from: auto, {', '.join(usable)}.")
    return torch.device(str(name).lower())


def has_bfloat16(device: torch.device) -> bool:
    """Natively, since emulation is slower than float32."""
    if device.type == "cpu":
        return torch.cpu._is_avx512_bf16_supported()
    return device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)


def mixed_precision(device: torch.device) -> AbstractContextManager[Any]:
    """bfloat16 for training."""
    return torch.autocast(device.type, torch.bfloat16, enabled=has_bfloat16(device))


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed torch for this block, and give the caller's random state back afterwards."""
    with torch.random.fork_rng(devices=range(torch.cuda.device_count())):
        torch.manual_seed(seed)
        yield
