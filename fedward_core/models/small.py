"""Small convolutional bodies. Each maps images to one vector of features and needs nothing but torch."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from fedward_core.models.volumetric import net3d

BRANCH_SCALE = 0.25
"""A residual branch starts this quiet, so that the sum keeps its scale even with frozen statistics."""


def net(image_size: int) -> nn.Module:
    """The network of MedMNIST's tutorial (Yang et al., 2023), less its last layer."""
    side = ((image_size - 4) // 2 - 4) // 2
    return nn.Sequential(
        _normalised(3, 16),
        _normalised(16, 16, pool=True),
        _normalised(16, 64),
        _normalised(64, 64),
        _normalised(64, 64, padding=1, pool=True),
        nn.Sequential(*_flattened(side, cells=4), nn.Linear(64 * min(side, 4) ** 2, 128), nn.ReLU()),
        nn.Sequential(nn.Linear(128, 128), nn.ReLU()),
    )


def lenet(image_size: int) -> nn.Module:
    side = ((image_size - 4) // 2 - 2) // 2
    return nn.Sequential(
        nn.Sequential(nn.Conv2d(3, 16, 5), nn.MaxPool2d(2), nn.ReLU()),
        nn.Sequential(nn.Conv2d(16, 32, 3), nn.MaxPool2d(2), nn.ReLU()),
        nn.Sequential(*_flattened(side, cells=2), nn.Linear(32 * 2 * 2, 128), nn.ReLU()),
    )


def mini_resnet(image_size: int) -> nn.Module:
    return nn.Sequential(
        _normalised(3, 32, padding=1, stride=2, pool=True),
        Residual(32),
        nn.Sequential(*_flattened((image_size + 1) // 4, cells=1), nn.Linear(32, 128), nn.ReLU()),
    )


BODIES: dict[str, Callable[[int], nn.Module]] = {
    "net": net,
    "lenet": lenet,
    "mini_resnet": mini_resnet,
    "net3d": net3d,
}


class Residual(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        last = nn.BatchNorm2d(channels)
        nn.init.constant_(last.weight, BRANCH_SCALE)
        self.branch = nn.Sequential(
            _normalised(channels, channels, padding=1), nn.Conv2d(channels, channels, 3, padding=1), last
        )

    def forward(self, maps: Tensor) -> Tensor:
        return torch.relu(maps + self.branch(maps))


def _normalised(
    inner: int, outer: int, *, padding: int = 0, stride: int = 1, pool: bool = False
) -> nn.Module:
    # Pooling before the ReLU gives the same values from a quarter of the comparisons.
    pooling = [nn.MaxPool2d(2)] if pool else []
    convolution = nn.Conv2d(inner, outer, 3, stride=stride, padding=padding)
    return nn.Sequential(convolution, nn.BatchNorm2d(outer), *pooling, nn.ReLU())


def _flattened(side: int, *, cells: int) -> list[nn.Module]:
    """Average a larger map down to `cells` a side, in equal windows that cover all of it."""
    if side <= cells:
        return [nn.Flatten()]
    stride = side // cells
    return [nn.AvgPool2d(side - (cells - 1) * stride, stride), nn.Flatten()]
