"""What each layer computes, and the walk through a structure that parties, dealer and calibration share."""

from collections.abc import Callable, Iterator
from typing import Protocol

import numpy as np

from fedward_core.mpc.kernel import PANEL, gathered_product
from fedward_core.mpc.structure import Max, Mean, Pool, Product, Relu, Reshape, Structure, Sum


class Arithmetic(Protocol):
    """The three operations that are not the same on shares as on plain numbers."""

    def product(self, index: int, layer: Product, x: np.ndarray) -> np.ndarray: ...

    def mean(self, layer: Mean, x: np.ndarray) -> np.ndarray: ...

    def relu(self, x: np.ndarray) -> np.ndarray: ...


def walk(structure: Structure, arithmetic: Arithmetic, inputs: np.ndarray) -> Iterator[np.ndarray]:
    """Yield each step's output, holding only the values that a later step needs."""
    last_use = {source: index for index, step in enumerate(structure.steps) for source in step.sources}
    values = {0: inputs}
    for index, step in enumerate(structure.steps):
        x = values[step.sources[0]]
        match step.layer:
            case Product():
                x = arithmetic.product(index, step.layer, x)
            case Mean():
                x = arithmetic.mean(step.layer, x)
            case Relu():
                x = arithmetic.relu(x)
            case Max():
                x = _maximum(step.layer, x, arithmetic.relu)
            case Sum():
                x = x + values[step.sources[1]]
            case Reshape(shape=(height, width, channels)):
                x = np.moveaxis(np.moveaxis(x, -1, 1).reshape(len(x), channels, height, width), 1, -1)
        values = {key: value for key, value in values.items() if last_use.get(key, 0) > index}
        values[index + 1] = x
        yield x


def evaluate(structure: Structure, arithmetic: Arithmetic, inputs: np.ndarray) -> np.ndarray:
    for output in walk(structure, arithmetic, inputs):
        last = output
    return last


def pack(layer: Product, kernel: np.ndarray) -> np.ndarray:
    """From (channel, height, width, input channel) to `Product.weight_shape`."""
    grouped = kernel.reshape(layer.groups, layer.channels // layer.groups, -1)
    padded = np.pad(grouped, [(0, 0), (0, -grouped.shape[1] % PANEL), (0, 0)])
    return np.ascontiguousarray(padded.reshape(layer.groups, -1, PANEL, grouped.shape[2]).swapaxes(2, 3))


def convolve(
    layer: Product, x: np.ndarray, weights: np.ndarray, multiply: Callable[..., np.ndarray] = gathered_product
) -> np.ndarray:
    """Convolve without bias: modulo 2^64, or by another `multiply`. `weights` is indexed first by group."""
    height, width, _ = layer.output(x.shape[1:])
    if any(layer.padding):
        x = np.pad(x, [(0, 0), *((pad, pad) for pad in layer.padding), (0, 0)])
    images, rows, columns, depth = x.shape
    steps = (columns * depth, depth)
    starts = _grid((images, height, width), (rows * steps[0], *np.multiply(steps, layer.stride)))
    taps = _grid((*layer.kernel, depth // layer.groups), (*np.multiply(steps, layer.dilation), 1))
    flat, channels = x.ravel(), layer.channels // layer.groups
    parts = [
        multiply(flat, starts + group * (depth // layer.groups), taps, weights[group])[:, :channels]
        for group in range(layer.groups)
    ]
    return (parts[0] if layer.groups == 1 else np.hstack(parts)).reshape(images, height, width, -1)


def weighted_sums(layer: Mean, x: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """Each window's sum times its factor."""
    sums = [x.take(window, layer.axis + 1).sum(layer.axis + 1) for window in layer.windows]
    return np.stack([total * factor for total, factor in zip(sums, factors, strict=True)], layer.axis + 1)


def _maximum(layer: Pool, x: np.ndarray, relu: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """A knock-out tournament, by max(a, b) = b + relu(a - b). A short window repeats its last entry."""
    places = range(max(map(len, layer.windows)))
    entries = [[window[min(place, len(window) - 1)] for window in layer.windows] for place in places]
    rivals = np.moveaxis(x.take(entries, layer.axis + 1), layer.axis + 1, 0)
    while (pairs := len(rivals) // 2) > 0:
        a, b, waiting = rivals[:pairs], rivals[pairs : 2 * pairs], rivals[2 * pairs :]
        winners = b + relu(a - b)
        rivals = np.concatenate([winners, waiting]) if len(waiting) else winners
    return rivals[0]


def _grid(counts: tuple[int, int, int], steps: tuple[int, ...]) -> np.ndarray:
    outer, middle, inner = (np.arange(count) * step for count, step in zip(counts, steps, strict=True))
    return (outer[:, None, None] + middle[:, None] + inner).ravel()
