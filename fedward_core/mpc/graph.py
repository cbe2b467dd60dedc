"""A model as it is being traced. Each constructor rewrites what costs less in another form."""

import math
from dataclasses import dataclass, replace

import numpy as np

from fedward_core.mpc.program import Network, Weights
from fedward_core.mpc.structure import (
    AnyLayer,
    Max,
    Mean,
    Product,
    Relu,
    Reshape,
    Shape,
    Step,
    Structure,
    Sum,
)


@dataclass(frozen=True, eq=False)
class Node:
    """A value. The input has no layer. A node that a rewrite leaves unused never reaches the network."""

    shape: Shape
    layer: AnyLayer | None = None
    sources: tuple["Node", ...] = ()
    weights: Weights | None = None

    def then(self, layer: AnyLayer, weights: Weights | None = None) -> "Node":
        return Node(layer.output(self.shape), layer, (self,), weights)


def linear(x: Node, matrix: np.ndarray, bias: np.ndarray) -> Node:
    # AlexNet stretches a small map to 6 x 6 first. Averaging the weights instead makes them fewer.
    if isinstance(x.layer, Reshape) and _stretches(x.sources[0]):
        x = x.sources[0]
        kernel = np.moveaxis(matrix.reshape(len(matrix), x.shape[2], *x.shape[:2]), 1, -1)
        while isinstance(mean := x.layer, Mean) and _stretches(x):
            x = x.sources[0]
            averaging = np.zeros((len(mean.windows), x.shape[mean.axis]), kernel.dtype)
            for row, window, divisor in zip(averaging, mean.windows, mean.divisors, strict=True):
                row[list(window)] = 1 / divisor
            kernel = np.moveaxis(np.tensordot(kernel, averaging, (mean.axis + 1, 0)), -1, mean.axis + 1)
        return x.then(Product(channels=len(matrix), kernel=x.shape[:2]), Weights(kernel, bias))
    return x.then(Product(channels=len(matrix)), Weights(matrix[:, None, None], bias))


def affine(x: Node, factor: np.ndarray, shift: np.ndarray) -> Node:
    """Scale and shift each channel, as BatchNorm does. It is free after a product."""
    if x.weights is None:
        channels = x.shape[2]
        ones = Weights(np.ones((channels, 1, 1, 1), np.float32), np.zeros(channels, np.float32))
        return affine(x.then(Product(channels=channels, groups=channels), ones), factor, shift)
    kernel, bias = x.weights.kernel * factor[:, None, None, None], x.weights.bias * factor + shift
    return replace(x, weights=Weights(kernel, bias))


def relu(x: Node) -> Node:
    return x if isinstance(x.layer, Relu) else x.then(Relu())


def pool(x: Node, layer: Max | Mean) -> Node:
    if layer.windows == tuple((place,) for place in range(x.shape[layer.axis])) and (
        isinstance(layer, Max) or set(layer.divisors) == {1}
    ):
        return x
    # A maximum and a ReLU commute, and after the maximum fewer values are left to compare.
    if isinstance(layer, Max) and isinstance(x.layer, Relu):
        return relu(x.sources[0].then(layer))
    return x.then(layer)


def add(x: Node, other: Node) -> Node:
    return Node(x.shape, Sum(), (x, other))


def reshape(x: Node, shape: Shape) -> Node:
    return x if shape == x.shape else x.then(Reshape(shape=shape))


def to_network(output: Node, input_shape: tuple[int, ...]) -> Network:
    if output.weights is None:  # Only a product keeps the 64 bits that logits are opened in.
        classes = output.shape[2]
        output = linear(output, np.eye(classes, dtype=np.float32), np.zeros(classes, np.float32))
    numbers: dict[Node, int] = {}
    steps: list[Step] = []
    weights: dict[int, Weights] = {}
    pending = [output]
    while pending:
        node = pending[-1]
        if missing := [source for source in node.sources if source not in numbers]:
            pending.append(missing[0])
            continue
        pending.pop()
        if node.weights:
            weights[len(steps)] = node.weights
        if node.layer:
            steps.append(Step(layer=node.layer, sources=tuple(numbers[source] for source in node.sources)))
        numbers[node] = len(steps) if node.layer else 0
    return Network(Structure.model_validate({"input_shape": input_shape, "steps": steps}), weights)


def _stretches(x: Node) -> bool:
    return isinstance(x.layer, Mean) and math.prod(x.shape) > math.prod(x.sources[0].shape)
