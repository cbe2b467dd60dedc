"""Each image's gradient for one layer, from the layer's input and the gradient of its output."""

from collections.abc import Sequence
from types import SimpleNamespace

import torch
from torch import Tensor, nn
from torch.nn.modules.utils import _pair

Pair = int | Sequence[int]


def by_position(maps: Tensor) -> Tensor:
    """Images x positions x channels, which is free for maps that are stored channels last."""
    return maps.movedim(1, -1).reshape(len(maps), -1, maps.shape[1])


def channel_sums(maps: Tensor) -> Tensor:
    return by_position(maps).sum(1)


def patches(maps: Tensor, weight: torch.Size, stride: Pair, padding: Pair, dilation: Pair) -> Tensor:
    """What a convolution reads at each position: images x positions x (kernel rows, columns, channels)."""
    above, beside = _pair(padding)
    windows = maps.movedim(1, -1)
    if above or beside:
        windows = nn.functional.pad(windows, (0, 0, beside, beside, above, above))
    for axis, size, step, gap in zip((1, 2), weight[2:], _pair(stride), _pair(dilation), strict=True):
        windows = windows.unfold(axis, (size - 1) * gap + 1, step)[..., ::gap]
    return windows.movedim(3, -1).reshape(len(maps), -1, weight[1:].numel())


def grouped_convolution(
    maps: Tensor,
    backprops: Tensor,
    weight: torch.Size,
    stride: Pair,
    padding: Pair,
    dilation: Pair,
    groups: int,
) -> Tensor:
    """Treats the images as further groups of one wide convolution."""
    images = len(maps)
    wide_maps, wide_backprops = (factor.flatten(0, 1)[None] for factor in (maps, backprops))
    shape = (images * weight[0], *weight[1:])
    wide = nn.grad.conv2d_weight(wide_maps, shape, wide_backprops, stride, padding, dilation, images * groups)
    return wide.view(images, *weight)


def batch_norm(maps: Tensor, backprops: Tensor, mean: Tensor, variance: Tensor, eps: float) -> Tensor:
    """For the weight of a BatchNorm with frozen statistics."""
    centred = by_position(maps) - mean.to(maps.dtype)
    return centred.mul_(by_position(backprops)).sum(1) * (variance + eps).rsqrt()


def opacus_norm(
    kind: type[nn.Module],
    layer: SimpleNamespace,
    weight: Tensor,
    parameter: str,
    inputs: Tensor,
    backprops: Tensor,
) -> Tensor:
    from opacus import GradSampleModule

    layer.weight = weight.detach().requires_grad_(parameter == "weight")
    layer.bias = weight.detach().requires_grad_(parameter == "bias")
    return GradSampleModule.GRAD_SAMPLERS[kind](layer, [inputs], backprops)[getattr(layer, parameter)]
