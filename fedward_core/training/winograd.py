"""3 x 3 convolutions in float32 with a third of the multiplications: F(4 x 4, 3 x 3) of Lavin and Gray (2016).

A map is cut into overlapping 6 x 6 tiles. Once tiles and kernels are transformed, the convolution is 36 matrix
products, and each tile gives 4 x 4 outputs. No tile spans two images, so no image affects another's result.
"""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

_TILE_TRANSFORM = np.array(
    [
        [4, 0, -5, 0, 1, 0],
        [0, -4, -4, 1, 1, 0],
        [0, 4, -4, -1, 1, 0],
        [0, -2, -1, 2, 1, 0],
        [0, 2, -1, -2, 1, 0],
        [0, 4, 0, -5, 0, 1],
    ]
)
_KERNEL_TRANSFORM = np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
_OUTPUT_TRANSFORM = np.array(
    [[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]]
)
_BOTH_AXES = torch.tensor(np.kron(_KERNEL_TRANSFORM, _KERNEL_TRANSFORM), dtype=torch.float32)

_POINTS = 36
_PIXELS_AT_ONCE = 2**12
_CHANNEL_PAIRS_AT_ONCE = 2**16
"""Both are few enough for the transformed values to stay in the processor's cache."""
_FEWEST_OUTPUTS = 256
"""With fewer output pixels in a batch, the transforms cost more than they save."""


def suits(maps: Tensor, weight: Tensor, stride: tuple[int, int], padding: int) -> bool:
    """Whether this algorithm can do the convolution, and gains by it."""
    height, width = _output_size(maps.shape[2], maps.shape[3], padding)
    is_large = min(height, width) > 2 and len(maps) * height * width >= _FEWEST_OUTPUTS
    return is_large and weight.shape[2:] == (3, 3) and stride == (1, 1) and padding < 2


def transformed(weight: Tensor) -> list[Tensor]:
    """The kernels of each group of output channels: outputs x 36 x inputs."""
    groups = weight.movedim(1, -1).flatten(1, 2).split(-(-_CHANNEL_PAIRS_AT_ONCE // weight.shape[1]))
    return [torch.bmm(_BOTH_AXES.expand(len(group), -1, -1), group) for group in groups]


def convolve(maps: Tensor, kernels: list[Tensor], padding: int) -> Tensor:
    parts = [_Convolution.apply(maps, group, padding) for group in kernels]
    return parts[0] if len(parts) == 1 else torch.cat(parts, 1)


class _Convolution(torch.autograd.Function):
    """The backward pass transforms the input again, so that no more is kept than for a plain convolution."""

    @staticmethod
    def forward(context: Any, maps: Tensor, kernels: Tensor, padding: int) -> Tensor:
        context.save_for_backward(maps, kernels)
        context.padding = padding
        size = _output_size(maps.shape[2], maps.shape[3], padding)
        output = torch.empty(len(maps), len(kernels), *size, memory_format=torch.channels_last)
        for inner, outer, images, target in _in_parts(maps, padding, output):
            target.copy_(outer.gather(inner.spread(images) @ kernels.permute(1, 2, 0)).view_as(target))
        return output

    @staticmethod
    def backward(context: Any, backprops: Tensor) -> tuple[Tensor | None, Tensor | None, None]:
        maps, kernels = context.saved_tensors
        of_maps, of_kernels = [], None
        for inner, outer, images, own in _in_parts(maps, context.padding, backprops):
            points = outer.spread(own)
            if context.needs_input_grad[0]:
                of_maps.append(inner.gather(points @ kernels.transpose(0, 1)).view_as(images))
            if context.needs_input_grad[1]:
                factors = points.mT, inner.spread(images)
                of_kernels = torch.bmm(*factors) if of_kernels is None else of_kernels.baddbmm_(*factors)
        return (
            torch.cat(of_maps).movedim(-1, 1) if of_maps else None,
            None if of_kernels is None else of_kernels.transpose(0, 1),
            None,
        )


def _in_parts(
    maps: Tensor, padding: int, outputs: Tensor
) -> Iterator[tuple[_Tiling, _Tiling, Tensor, Tensor]]:
    """A few images at a time: the input's tiling, the output's, and both with their channels last."""
    count = max(1, _PIXELS_AT_ONCE // maps.shape[2:].numel())
    for images, own in zip(*(each.movedim(1, -1).split(count) for each in (maps, outputs)), strict=True):
        yield *_tilings(*images.shape[:3], padding), images, own


def _output_size(height: int, width: int, padding: int) -> tuple[int, int]:
    return height + 2 * padding - 2, width + 2 * padding - 2


class _Sparse(NamedTuple):
    """A sparse matrix, row by row. `embedding_bag` is PyTorch's fastest product of one with a dense matrix."""

    columns: Tensor
    starts: Tensor
    values: Tensor

    @classmethod
    def of(cls, rows: np.ndarray, columns: np.ndarray, values: np.ndarray, height: int) -> _Sparse:
        order = np.argsort(rows, kind="stable")
        starts = np.searchsorted(rows[order], np.arange(height))
        return cls(
            torch.tensor(columns[order], dtype=torch.int32),
            torch.tensor(starts, dtype=torch.int32),
            torch.tensor(values[order], dtype=torch.float32),
        )

    def __matmul__(self, dense: Tensor) -> Tensor:
        rows = dense.reshape(-1, dense.shape[-1])
        return nn.functional.embedding_bag(
            self.columns, rows, self.starts, mode="sum", per_sample_weights=self.values
        )


class _Tiling(NamedTuple):
    """A linear map from pixels to each tile's 36 points, and its transpose."""

    spreading: _Sparse
    gathering: _Sparse

    def spread(self, pixels: Tensor) -> Tensor:
        """Images x height x width x channels, to 36 x tiles x channels."""
        return (self.spreading @ pixels).unflatten(0, (-1, _POINTS)).transpose(0, 1)

    def gather(self, points: Tensor) -> Tensor:
        """36 x tiles x channels, to pixels x channels."""
        return self.gathering @ points


@lru_cache(maxsize=32)
def _tilings(images: int, height: int, width: int, padding: int) -> tuple[_Tiling, _Tiling]:
    """For the input and for the output."""
    size = _output_size(height, width, padding)
    down, across = (-(-side // 4) for side in size)

    def tiling(transform: np.ndarray, height: int, width: int, offset: int) -> _Tiling:
        square = np.kron(transform, transform)
        point, cell = square.nonzero()
        image, row, column = np.indices((images, down, across)).reshape(3, -1, 1)
        y, x = 4 * row + cell // transform.shape[1] - offset, 4 * column + cell % transform.shape[1] - offset
        tile, entry = np.nonzero((y >= 0) & (y < height) & (x >= 0) & (x < width))
        pixel = ((image * height + y) * width + x)[tile, entry]
        values, tiles = square[point, cell][entry], len(image)
        return _Tiling(
            _Sparse.of(tile * _POINTS + point[entry], pixel, values, tiles * _POINTS),
            _Sparse.of(pixel, point[entry] * tiles + tile, values, images * height * width),
        )

    return tiling(_TILE_TRANSFORM, height, width, padding), tiling(_OUTPUT_TRANSFORM.T, *size, 0)
