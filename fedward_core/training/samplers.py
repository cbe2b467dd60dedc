"""Each image's gradient for one layer's weight, from the layer's input and the gradient of its output."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.grad import conv2d_weight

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
    wide = conv2d_weight(wide_maps, shape, wide_backprops, stride, padding, dilation, images * groups)
    return wide.view(images, *weight)


def batch_norm(maps: Tensor, mean: Tensor, variance: Tensor, eps: float, backprops: Tensor) -> Tensor:
    """With frozen statistics."""
    normalised = nn.functional.batch_norm(maps, mean, variance, eps=eps)
    return channel_sums(normalised.mul_(backprops))


def layer_norm(tokens: Tensor, eps: float, backprops: Tensor) -> Tensor:
    return _by_opacus(nn.LayerNorm(tokens.shape[-1], eps), tokens, backprops)


def group_norm(maps: Tensor, groups: int, eps: float, backprops: Tensor) -> Tensor:
    return _by_opacus(nn.GroupNorm(groups, maps.shape[1], eps), maps, backprops)


def _by_opacus(layer: nn.LayerNorm | nn.GroupNorm, inputs: Tensor, backprops: Tensor) -> Tensor:
    """These samplers read only the layer's geometry, so a fresh layer stands in for the real one."""
    from opacus import GradSampleModule

    layer.bias.requires_grad_(False)
    return GradSampleModule.GRAD_SAMPLERS[type(layer)](layer, [inputs], backprops)[layer.weight]


def _pair(value: Pair) -> Sequence[int]:
    return (value, value) if isinstance(value, int) else value
