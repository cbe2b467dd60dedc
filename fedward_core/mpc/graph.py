"""A model as it is being traced. Each constructor rewrites what costs less in another form.

No rewrite depends on the value of a weight, so the structure that results reveals none.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from fedward_core.mpc.layers import AnyLayer, Constant, Max, Mean, Product, Relu, Shape
from fedward_core.mpc.program import LayerWeights
from fedward_core.mpc.structure import LayerStep


@dataclass(frozen=True, eq=False)
class Value:
    """The output of a layer, or the input. A value that a rewrite leaves unused never becomes a step."""

    shape: Shape
    layer: AnyLayer | None = None
    sources: tuple[Value, ...] = ()
    weights: LayerWeights | None = None


def apply(layer: AnyLayer, *sources: Value, weights: LayerWeights | None = None) -> Value:
    """The layer's output, with no rewriting."""
    return Value(layer.output(*(source.shape for source in sources)), layer, sources, weights)


def constant(values: np.ndarray) -> Value:
    """Secret values of shape (height, width, channels)."""
    return apply(Constant(shape=values.shape), weights=LayerWeights.of_bias(values))


def product(x: Value, layer: Product, kernel: np.ndarray, bias: np.ndarray) -> Value:
    """A convolution. It absorbs a scale and shift before it, such as LayerNorm's, unless it pads with zeros."""
    rows, columns = (slice(pad, pad + side) for pad, side in zip(layer.padding, x.shape[:2], strict=True))
    covers_map = kernel[:, rows, columns].shape[1:3] == x.shape[:2] and layer.dilation == (1, 1)
    if covers_map and layer.output(x.shape)[:2] == (1, 1):
        # The other taps meet only padding. Counted in the proof against overflow, they would fail a trained ResNet.
        kernel = kernel[:, rows, columns]
        layer = Product(channels=layer.channels, kernel=x.shape[:2], groups=layer.groups)
    if _is_affine(x) and x.weights and layer.groups == 1 and layer.padding == (0, 0):
        bias = bias + (kernel @ x.weights.bias).sum((1, 2))
        return product(x.sources[0], layer, kernel * x.weights.kernel.ravel(), bias)
    return apply(layer, x, weights=LayerWeights(kernel, bias))


def linear(x: Value, kernel: np.ndarray, bias: np.ndarray) -> Value:
    """A linear layer on a whole map, by a kernel of the map's shape."""
    # AlexNet stretches a small map to 6 x 6 first. Averaging the weights instead makes them fewer.
    while isinstance(mean := x.layer, Mean) and math.prod(x.shape) > math.prod(x.sources[0].shape):
        x = x.sources[0]
        averaging = np.zeros((len(mean.windows), x.shape[mean.axis]), kernel.dtype)
        for row, window, divisor in zip(averaging, mean.windows, mean.divisors, strict=True):
            row[list(window)] = 1 / divisor
        kernel = np.moveaxis(np.tensordot(kernel, averaging, (mean.axis + 1, 0)), -1, mean.axis + 1)
    return product(x, Product(channels=len(kernel), kernel=x.shape[:2]), kernel, bias)


def identity(channels: int) -> tuple[Product, LayerWeights]:
    """A product that changes nothing. It can carry a scale and shift for each channel."""
    ones = np.ones((channels, 1, 1, 1), np.float32)
    return Product(channels=channels, groups=channels), LayerWeights(ones, np.zeros(channels, np.float32))


def affine(x: Value, factor: np.ndarray | None = None, shift: np.ndarray | None = None) -> Value:
    """Scale and then shift each channel, as BatchNorm does. It is free after a product."""
    if not isinstance(x.layer, Product) or x.weights is None:
        layer, weights = identity(x.shape[2])
        return affine(apply(layer, x, weights=weights), factor, shift)
    kernel = x.weights.kernel if factor is None else x.weights.kernel * factor[:, None, None, None]
    bias = x.weights.bias if factor is None else x.weights.bias * factor
    return replace(x, weights=LayerWeights(kernel, bias if shift is None else bias + shift))


def relu(x: Value) -> Value:
    """A ReLU, unless `x` is one."""
    return x if isinstance(x.layer, Relu) else apply(Relu(), x)


def pool(x: Value, layer: Max | Mean) -> Value:
    """Pooling along one axis, unless it would change nothing."""
    if layer.windows == tuple((place,) for place in range(x.shape[layer.axis])) and (
        isinstance(layer, Max) or set(layer.divisors) == {1}
    ):
        return x
    # A maximum and a ReLU commute, and after the maximum fewer values are left to compare.
    if isinstance(layer, Max) and isinstance(x.layer, Relu):
        return relu(apply(layer, x.sources[0]))
    return apply(layer, x)


def in_order(output: Value, start: Value) -> list[Value]:
    """`start`, and then all that leads from there to `output`, each value after its sources."""
    done = {start: None}
    pending = [output]
    while pending:
        if missing := [source for source in pending[-1].sources if source not in done]:
            pending.append(missing[0])
        else:
            done[pending.pop()] = None
    return list(done)


def bottlenecks(values: list[Value]) -> list[Value]:
    """Those of `in_order`'s values through which every path from the first to the last goes."""
    last_use = {source: place for place, value in enumerate(values) for source in value.sources}
    found = []
    furthest = 0
    for place, value in enumerate(values):
        if not isinstance(value.layer, Constant):
            if furthest <= place:
                found.append(value)
            furthest = max(furthest, last_use.get(value, 0))
    return found


def as_steps(values: list[Value]) -> tuple[list[LayerStep], dict[int, LayerWeights]]:
    """The steps that compute `in_order`'s values, and their weights by step."""
    numbers = {value: number for number, value in enumerate(values)}
    steps = [
        LayerStep(layer=value.layer, sources=tuple(numbers[source] for source in value.sources))
        for value in values[1:]
        if value.layer
    ]
    return steps, {index: value.weights for index, value in enumerate(values[1:]) if value.weights}


def _is_affine(x: Value) -> bool:
    return (
        isinstance(x.layer, Product) and x.layer.is_pointwise and x.layer.is_depthwise(x.sources[0].shape[2])
    )
