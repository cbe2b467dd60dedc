"""Convolutions and matrix products modulo 2^64, on the compiled loop."""

import numpy as np

from fedward_core.mpc.kernel import gathered_product
from fedward_core.mpc.layers import PANEL, Product


def pack(layer: Product, kernel: np.ndarray) -> np.ndarray:
    """From (channel, height, width, input channel) to `Product.weight_shape`."""
    groups = 1 if layer.is_depthwise(kernel.shape[-1] * layer.groups) else layer.groups
    return _panels(kernel.reshape(groups, layer.channels // groups, -1))


def convolve(layer: Product, x: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Convolve by packed weights, without a bias."""
    depthwise = layer.is_depthwise(x.shape[-1])
    if depthwise and layer.is_pointwise:
        return x * weights.ravel()[: layer.channels]
    height, width, _ = layer.output(x.shape[1:])
    if any(layer.padding):
        x = np.pad(x, [(0, 0), *((pad, pad) for pad in layer.padding), (0, 0)])
    images, rows, columns, depth = x.shape
    steps = (columns * depth, depth)
    starts = _grid((images, height, width), (rows * steps[0], *np.multiply(steps, layer.stride)))
    per_group = depth // layer.groups
    taps = _grid((*layer.kernel, per_group), (*np.multiply(steps, layer.dilation), 1))
    # A depthwise panel reads whole, so the last pixel's may reach past the end.
    flat = np.pad(x.ravel(), (0, PANEL)) if depthwise and depth % PANEL else x.ravel()
    channels = layer.channels // len(weights)
    parts = [
        gathered_product(flat, starts + group * per_group, taps, panels, depthwise)[:, :channels]
        for group, panels in enumerate(weights)
    ]
    return (parts[0] if len(parts) == 1 else np.hstack(parts)).reshape(images, height, width, -1)


def dot_products(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """`first @ second.mT`, as a `MatMul` layer defines it."""
    rows, terms = first.shape[-2:]
    columns = second.shape[-2]
    starts = np.arange(rows) * terms
    pairs = zip(first.reshape(-1, rows * terms), _panels(second.reshape(-1, columns, terms)), strict=True)
    parts = [gathered_product(flat, starts, np.arange(terms), panels)[:, :columns] for flat, panels in pairs]
    return np.stack(parts).reshape(*first.shape[:-1], columns)


def _panels(matrices: np.ndarray) -> np.ndarray:
    """From (matrix, channel, tap) to (matrix, panel, tap, channel within the panel)."""
    count, channels, taps = matrices.shape
    if channels % PANEL:
        matrices = np.pad(matrices, [(0, 0), (0, -channels % PANEL), (0, 0)])
    return np.ascontiguousarray(matrices.reshape(count, -1, PANEL, taps).swapaxes(2, 3))


def _grid(counts: tuple[int, int, int], steps: tuple[int, ...]) -> np.ndarray:
    """The offsets that three nested loops visit."""
    outer, middle, inner = (np.arange(count) * step for count, step in zip(counts, steps, strict=True))
    return (outer[:, None, None] + middle[:, None] + inner).ravel()
