"""Generators and critic trunks: the TMD paper's convolutional ones, and fully connected ones."""

import math
from itertools import pairwise

from torch import Tensor, nn
from torch.nn import functional

_HIDDEN = 256


def dense_generator(inputs: int, width: int) -> nn.Module:
    return nn.Sequential(
        *_normalised(nn.Linear(inputs, _HIDDEN), _HIDDEN, nn.ReLU()),
        *_normalised(nn.Linear(_HIDDEN, _HIDDEN), _HIDDEN, nn.ReLU()),
        nn.Linear(_HIDDEN, width),
    )


def dense_trunk(width: int) -> tuple[nn.Module, int]:
    """The layers that D and Q share, and the number of features that they give."""
    layers = (nn.Linear(width, _HIDDEN), nn.LeakyReLU(0.2), nn.Linear(_HIDDEN, _HIDDEN), nn.LeakyReLU(0.2))
    return nn.Sequential(*layers), _HIDDEN


def conv_generator(inputs: int, width: int) -> nn.Module:
    """Table 7 at width 768, and the authors' larger network at 1024. Other widths are cropped from the next size."""
    channels, stride = ((512, 384, 256, 128), 3) if _in_thirds(width) else ((512, 256, 128, 64, 32), 2)
    start = _conv_length(width) // (stride * 2 ** (len(channels) - 1))
    layers: list[nn.Module] = [nn.Unflatten(1, (inputs, 1))]
    layers += _normalised(nn.ConvTranspose1d(inputs, channels[0], start, bias=False), channels[0], nn.ReLU())
    for before, after in pairwise(channels):
        layers += _normalised(nn.ConvTranspose1d(before, after, 4, 2, 1, bias=False), after, nn.ReLU())
    last = nn.ConvTranspose1d(channels[-1], 1, stride + 2, stride, 1, bias=False)
    return _dcgan_init(nn.Sequential(*layers, last, nn.Tanh(), nn.Flatten(), _Resize(width)))


def conv_trunk(width: int) -> tuple[nn.Module, int]:
    """Table 8. Its last convolution spans the whole length, so it is the linear map that follows this trunk."""
    channels, stride = ((128, 256, 384, 512, 768), 3) if _in_thirds(width) else ((32, 64, 128, 256, 512, 1024), 2)
    length = _conv_length(width)
    first = nn.Conv1d(1, channels[0], stride + 2, stride, 1, bias=False)
    layers = [_Resize(length), nn.Unflatten(1, (1, length)), first, nn.LeakyReLU(0.2)]
    for before, after in pairwise(channels):
        layers += _normalised(nn.Conv1d(before, after, 4, 2, 1, bias=False), after, nn.LeakyReLU(0.2))
    features = channels[-1] * length // (stride * 2 ** (len(channels) - 1))
    return _dcgan_init(nn.Sequential(*layers, nn.Flatten())), features


class _Resize(nn.Module):
    def __init__(self, length: int) -> None:
        super().__init__()
        self.length = length

    def forward(self, vectors: Tensor) -> Tensor:
        return functional.pad(vectors, (0, self.length - vectors.shape[1]))


def _in_thirds(width: int) -> bool:
    return width % 48 == 0


def _conv_length(width: int) -> int:
    return width if _in_thirds(width) else 64 * math.ceil(width / 64)


def _normalised(layer: nn.Module, features: int, activation: nn.Module) -> list[nn.Module]:
    return [layer, nn.BatchNorm1d(features), activation]


def _dcgan_init(network: nn.Module) -> nn.Module:
    for module in network.modules():
        if isinstance(module, nn.Conv1d | nn.ConvTranspose1d):
            nn.init.normal_(module.weight, std=0.02)
    return network
