"""Faster float32 convolutions on an x86 processor. The method follows from the shapes, never from the values."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from fedward_core.training import samplers, winograd

_FEWEST_CHANNELS = 64
"""With fewer, rearranging the values costs more than it saves."""


class FastConvolutions(TorchFunctionMode):
    """Within it, each convolution that gains takes a faster way. A weight that needs no gradient must not change."""

    def __init__(self) -> None:
        super().__init__()
        self._constant_kernels = WeakIdKeyDictionary()

    def __torch_function__(
        self, func: Any, types: object, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        if func is nn.functional.conv2d and len(args) == 7 and _is_plain(*args):
            maps, weight, bias, stride, (padding, _), _, _ = args
            if (output := self._convolve(maps, weight, stride, padding)) is not None:
                return output if bias is None else output.add_(bias[:, None, None])
        return func(*args, **(kwargs or {}))

    def _convolve(self, maps: Tensor, weight: Tensor, stride: tuple[int, int], padding: int) -> Tensor | None:
        axes = zip(maps.shape[2:], weight.shape[2:], stride, strict=True)
        height, width = ((side + 2 * padding - taps) // step + 1 for side, taps, step in axes)
        if (0 < height <= 2 and 0 < width <= 2) or weight.shape[2:] == (1, 1) != stride:
            return _as_one_product(maps, weight, stride, padding, (height, width))
        if not winograd.suits(maps, weight, stride, padding):
            return None
        kernels = self._constant_kernels.get(weight) or winograd.transformed(weight)
        if not weight.requires_grad:
            self._constant_kernels[weight] = kernels
        return winograd.convolve(maps, kernels, padding)


def _is_plain(
    maps: Tensor, weight: Tensor, _: object, stride: Any, padding: Any, dilation: Any, groups: int
) -> bool:
    is_usual = isinstance(stride, tuple) and isinstance(padding, tuple) and (dilation, groups) == ((1, 1), 1)
    is_wide = min(weight.shape[:2]) >= _FEWEST_CHANNELS
    return (
        is_usual
        and is_wide
        and padding == padding[:1] * 2
        and (maps.dim(), weight.dtype) == (4, torch.float32)
    )


def _as_one_product(
    maps: Tensor, weight: Tensor, stride: tuple[int, int], padding: int, size: tuple[int, int]
) -> Tensor:
    """oneDNN's backward pass is slow on the last, tiny maps of a small image, and on strided 1 x 1 kernels."""
    if size == (1, 1):  # Leave out the taps that meet only padding.
        weight = weight[:, :, padding : padding + maps.shape[2], padding : padding + maps.shape[3]]
        maps, padding = maps[:, :, : weight.shape[2], : weight.shape[3]], 0
    output = samplers.patches(maps, weight.shape, stride, padding, 1) @ weight.movedim(1, -1).flatten(1).T
    # A view would lose the tape's hook to an in-place operation.
    return output.unflatten(1, size).movedim(-1, 1).clone()
