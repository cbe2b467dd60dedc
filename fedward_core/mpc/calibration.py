"""Fitting a traced model into 32-bit values, by its owner alone and on generated inputs alone.

ReLU and pooling commute with a positive factor. So each product can scale its output to fill the range, and
the next can undo that. The factors live inside the secret weights: nobody else learns them.
"""

from collections.abc import Iterator

import numpy as np

from fedward_core.errors import ModelError
from fedward_core.mpc.layers import convolve, evaluate, pack, walk, weighted_sums
from fedward_core.mpc.program import (
    INPUT_SCALE,
    LIMIT,
    MAX_FEATURE_RMS,
    MAX_PIXEL,
    OUTPUT_SCALE,
    WEIGHT_SCALE,
    Network,
    Program,
    Weights,
    clamp,
)
from fedward_core.mpc.structure import Mean, Product, Structure

MARGIN = 32
"""How many times a value may exceed the largest that any extreme input gave its layer."""
TOLERANCE = 2e-3
"""Of a logit: an error this large moves a probability by at most 1e-3."""
RELATIVE_TOLERANCE = 1e-4
"""Of the largest logit, added to the above, since float32 is not exact either."""
MAX_SCALE = 2.0**40

_REMEDY = "Training probably diverged: lower training.learning_rate or raise privacy.epsilon."


def fit(network: Network, inputs: np.ndarray, expected: np.ndarray) -> Program:
    """Rescale `network`, and check on `inputs` that it still gives the logits `expected` of the module."""
    structure, scales = network.structure, _scales(network)
    rounded = {}
    for index, weights in network.weights.items():
        gain = scales[index + 1] * WEIGHT_SCALE
        kernel = np.rint(weights.kernel * np.float32(gain / scales[structure.steps[index].sources[0]]))
        rounded[index] = Weights(kernel, np.rint(weights.bias.astype(np.float64) * gain))
        if not max(_peak(kernel), _peak(rounded[index].bias)) < 2.0**63:
            raise ModelError(f"The model's weights are too large for encrypted inference. {_REMEDY}")

    rehearsal = evaluate(structure, _Rehearsal(Network(structure, rounded)), clamp(inputs) * INPUT_SCALE)
    error = _peak(rehearsal.reshape(expected.shape) / scales[-1] - expected)
    if not error <= TOLERANCE + RELATIVE_TOLERANCE * _peak(expected):
        raise ModelError(
            f"Under encryption the model's logits would be off by {error:.2g}, and {TOLERANCE} is allowed. "
            f"Its values span too wide a range, or it changes a view of a tensor in place. {_REMEDY}"
        )
    return Program(structure, dict(_encoded(structure, rounded)))


def extreme_inputs(shape: tuple[int, ...]) -> np.ndarray:
    """Inputs at the clamp: random signs, or for images every flat colour and blocks of several sizes."""
    random = np.random.default_rng(0)
    if len(shape) == 1:
        signs = random.choice([-1, 1], (30, *shape))
        return np.float32(MAX_FEATURE_RMS) * np.vstack([signs, [[1] * shape[0], [-1] * shape[0]]], dtype="f")
    channels, height, width = shape
    images = [np.resize([1 - 2 * (n >> bit & 1) for bit in range(3)], (channels, 1, 1)) for n in range(8)]
    for side in (1, 2, 4, 8):
        for colours in (1, channels):
            signs = random.choice([-1, 1], (colours, height, width))
            images.append(signs[:, np.arange(height)[:, None] // side, np.arange(width) // side])
    return np.float32(MAX_PIXEL) * np.array([np.broadcast_to(image, shape) for image in images], np.float32)


def ordinary_inputs(shape: tuple[int, ...]) -> np.ndarray:
    """Faint images, or features of unit length, on which rounding weighs the most."""
    spread = shape[0] ** -0.5 if len(shape) == 1 else 0.25
    return np.random.default_rng(0).normal(0, spread, (2, *shape)).astype(np.float32)


def _scales(network: Network) -> np.ndarray:
    """For each value, the factor from its real size to its integer."""
    structure = network.structure
    peaks = np.zeros(len(structure.shapes))
    inputs = clamp(extreme_inputs(structure.input_shape))
    with np.errstate(all="ignore"):
        for batch in np.split(inputs, np.cumsum(structure.batch_sizes(len(inputs)))[:-1]):
            peaks = np.maximum(peaks, [_peak(batch), *map(_peak, walk(structure, _Plain(network), batch))])
    if not np.isfinite(peaks).all():
        raise ModelError(f"The model's weights or outputs are not finite. {_REMEDY}")
    ceilings = LIMIT / MARGIN / np.maximum(peaks, LIMIT / MARGIN / MAX_SCALE)
    # The last product's output scale is fixed, so a finer input would leave its weights too few bits.
    last = len(structure.steps) - 1
    source = structure.steps[last].sources[0]
    ceilings[source] = min(ceilings[source], INPUT_SCALE * max(1, _peak(network.weights[last].kernel)))

    # Only a product can change the scale. Values joined by any other layer form a family with one scale.
    family = np.arange(len(peaks))
    for value, step in enumerate(structure.steps, start=1):
        if not isinstance(step.layer, Product):
            family[np.isin(family, family[list(step.sources)])] = value
    scales = np.array([ceilings[family == member].min() for member in family])
    scales[family == family[0]], scales[-1] = INPUT_SCALE, OUTPUT_SCALE / WEIGHT_SCALE
    if (peaks * scales > LIMIT / MARGIN * 1.001).any():
        raise ModelError(f"The model's outputs are too large for encrypted inference. {_REMEDY}")
    return scales


def _encoded(structure: Structure, rounded: dict[int, Weights]) -> Iterator[tuple[int, Weights]]:
    for index, step in enumerate(structure.steps):
        if isinstance(step.layer, Product):
            weights = rounded.pop(index)
            kernel, bias = pack(step.layer, weights.kernel).astype(np.int64), weights.bias.astype(np.int64)
            yield index, Weights(kernel.view(np.uint64), bias.view(np.uint64))


def _peak(values: np.ndarray) -> float:
    return float(np.maximum(values.max(), -values.min()))


class _Plain:
    def __init__(self, network: Network) -> None:
        self._network = network

    def product(self, index: int, layer: Product, x: np.ndarray) -> np.ndarray:
        weights = self._network.weights[index]
        kernels = weights.kernel.reshape(layer.groups, layer.channels // layer.groups, -1)
        y = convolve(layer, x, kernels, lambda x, starts, taps, kernel: x[starts[:, None] + taps] @ kernel.T)
        return y + weights.bias.astype(y.dtype)

    def mean(self, layer: Mean, x: np.ndarray) -> np.ndarray:
        return weighted_sums(layer, x, 1 / np.array(layer.divisors, x.dtype))

    def relu(self, x: np.ndarray) -> np.ndarray:
        return np.maximum(x, 0)


class _Rehearsal(_Plain):
    """The fixed-point model in floats, with as much noise as truncation makes among ten parties."""

    def product(self, index: int, layer: Product, x: np.ndarray) -> np.ndarray:
        y = super().product(index, layer, x) / WEIGHT_SCALE
        if index < len(self._network.structure.steps) - 1:
            y += np.random.default_rng(index).standard_normal(y.shape, np.float32)
        return y
