"""Each layer on shares, built from a few steps of `Arithmetic`. The parties and the dealer run this same code.

The outline is that of SIGMA (Gupta et al., 2023): GELU and SiLU are a ReLU plus a small function of |x|, softmax
subtracts the maximum and cuts off the exponential's tail, and inverses come from an exponent and a mantissa.
"""

import math
from collections.abc import Callable
from typing import Protocol

import numpy as np

from fedward_core.mpc import series
from fedward_core.mpc.convolution import dot_products
from fedward_core.mpc.evaluation import weighted_sums, window_entries
from fedward_core.mpc.fixed_point import (
    CURVE_SCALE,
    GATE_SCALE,
    HARD_SIGMOID_SCALE,
    MIN_SPREAD,
    RANGE,
    WEIGHT_BITS,
    factor_range,
    unit_length_bits,
)
from fedward_core.mpc.layers import (
    Add,
    AnyLayer,
    Clip,
    Constant,
    HardSigmoid,
    MatMul,
    Max,
    Mean,
    Multiply,
    Product,
    Relu,
    Sigmoid,
    SmoothRelu,
    Softmax,
    UnitLength,
)
from fedward_core.mpc.series import SERIES_BITS, FourierSeries

Masked = tuple[np.ndarray, np.ndarray]
"""A secret as a public number plus shares of a dealt mask, both of 64 bits. It can be multiplied."""
Bilinear = Callable[[np.ndarray, np.ndarray], np.ndarray]

_GAPS = {"gelu": series.GELU_GAP, "gelu_tanh": series.GELU_TANH_GAP, "silu": series.SILU_GAP}
_EXPONENTIAL_BITS = 20
_TOP_EXPONENT = 30
"""Totals are compared with 2 · 4^j for j up to this, which covers all below 2^63."""


class Arithmetic(Protocol):
    """The steps that need more than adding shares. The dealer deals for each one, and returns zeros."""

    def plus(self, x: np.ndarray, public: int | np.ndarray) -> np.ndarray:
        """Add a number that everyone knows."""

    def bias(self, index: int) -> np.ndarray:
        """64-bit shares of what the layer at step `index` adds."""

    def product(self, index: int, layer: Product, x: np.ndarray) -> np.ndarray:
        """Convolve by the owner's weights."""

    def relu(self, x: np.ndarray) -> np.ndarray:
        """Negative values become zero."""

    def is_negative(self, wide: np.ndarray) -> np.ndarray:
        """64-bit shares of 1 or 0."""

    def widen(self, x: np.ndarray) -> np.ndarray:
        """From 32 to 64 bits."""

    def truncate(self, wide: np.ndarray, bits: int) -> np.ndarray:
        """Divide by 2^bits, and go from 64 to 32 bits."""

    def mask(self, wide: np.ndarray) -> Masked:
        """Prepare a factor for `multiply`."""

    def multiply(self, operation: Bilinear, first: Masked, second: Masked) -> np.ndarray:
        """64-bit shares of a product of two secrets."""

    def series(self, function: FourierSeries, angles: np.ndarray) -> np.ndarray:
        """64-bit shares of a smooth function."""

    def check(self, shares: np.ndarray) -> None:
        """Flag each image that has a value out of range."""


def apply_layer(arithmetic: Arithmetic, index: int, layer: AnyLayer, *sources: np.ndarray) -> np.ndarray:
    """Shares of the output of the layer at step `index`."""
    match layer:
        case Product():
            return arithmetic.product(index, layer, *sources)
        case Constant():
            return np.broadcast_to(arithmetic.bias(index).astype(np.uint32), layer.shape)
        case Relu():
            return arithmetic.relu(*sources)
        case Max():
            return _maximum(arithmetic, window_entries(layer, *sources))
        case Mean():
            factors = np.array([2**32 // divisor for divisor in layer.divisors], np.uint64)
            return arithmetic.truncate(weighted_sums(layer, arithmetic.widen(*sources), factors), 32)
        case Add():
            arithmetic.check(total := sources[0] + sources[1])
            return total
        case Multiply() | MatMul():
            return _multiply(arithmetic, layer, *sources)
        case Clip():
            low = round(layer.low * CURVE_SCALE)
            return arithmetic.plus(_ramp(arithmetic, sources[0], low, round(layer.high * CURVE_SCALE)), low)
        case HardSigmoid():
            end = round(3 * HARD_SIGMOID_SCALE)
            return _ramp(arithmetic, sources[0], -end, end) * (GATE_SCALE // (2 * end))
        case Sigmoid():
            end = round(series.SIGMOID.end / 2 * CURVE_SCALE)
            return _curve(arithmetic, series.SIGMOID, _ramp(arithmetic, sources[0], -end, end), GATE_SCALE)
        case SmoothRelu():
            positive = arithmetic.relu(*sources)
            return positive + _tail(arithmetic, _GAPS[layer.kind], sources[0] - 2 * positive, CURVE_SCALE)
        case Softmax():
            return _softmax(arithmetic, *sources)
        case UnitLength():
            return _unit_length(arithmetic, layer, sources[0], arithmetic.bias(index))
    raise TypeError(layer)


def _maximum(arithmetic: Arithmetic, rivals: np.ndarray) -> np.ndarray:
    """The largest along the first axis: a knock-out tournament, by max(a, b) = b + relu(a - b)."""
    while (pairs := len(rivals) // 2) > 0:
        first, second, waiting = np.split(rivals, [pairs, 2 * pairs])
        winners = second + arithmetic.relu(first - second)
        rivals = np.concatenate([winners, waiting]) if len(waiting) else winners
    return rivals[0]


def _multiply(arithmetic: Arithmetic, layer: Multiply | MatMul, *factors: np.ndarray) -> np.ndarray:
    wide = [arithmetic.widen(factor) for factor in factors]
    if isinstance(layer, MatMul) and not layer.averages:
        for factor in wide:
            _check_factors(arithmetic, factor)
    operation = dot_products if isinstance(layer, MatMul) else np.multiply
    arithmetic.check(product := arithmetic.multiply(operation, *map(arithmetic.mask, wide)))
    return arithmetic.truncate(product, WEIGHT_BITS)


def _check_factors(arithmetic: Arithmetic, wide: np.ndarray) -> None:
    """Check a narrower range than usual, within which dot products along the last axis cannot wrap."""
    arithmetic.check(wide * -(-(RANGE << WEIGHT_BITS) // factor_range(wide.shape[-1])))


def _ramp(arithmetic: Arithmetic, x: np.ndarray, low: int, high: int) -> np.ndarray:
    """x - low, kept between 0 and high - low."""
    above_low, above_high = arithmetic.relu(np.stack([arithmetic.plus(x, -low), arithmetic.plus(x, -high)]))
    return above_low - above_high


def _curve(arithmetic: Arithmetic, function: FourierSeries, u: np.ndarray, scale: int) -> np.ndarray:
    """The function of u, which is within the range that it fits, times a `scale` that is a power of two."""
    angles = u * round(2**32 / (function.period * CURVE_SCALE))
    return arithmetic.truncate(arithmetic.series(function, angles), SERIES_BITS - int(math.log2(scale)))


def _tail(arithmetic: Arithmetic, function: FourierSeries, x: np.ndarray, scale: int) -> np.ndarray:
    """A function of x ≤ 0 that has died away by `function.end` below zero."""
    u = arithmetic.relu(arithmetic.plus(x, round(function.end * CURVE_SCALE)))
    return _curve(arithmetic, function, u, scale)


def _softmax(arithmetic: Arithmetic, x: np.ndarray) -> np.ndarray:
    below_largest = x - _maximum(arithmetic, np.moveaxis(x, -1, 0))[..., None]
    powers = arithmetic.widen(_tail(arithmetic, series.EXPONENTIAL, below_largest, 2**_EXPONENTIAL_BITS))
    # The total is between about 2^20 and 2^34, so the inverse is 2^(23 + 2 · 16 + 1) / total.
    exponents = range(_EXPONENTIAL_BITS // 2 - 1, 17)
    inverse, _ = _invert(arithmetic, powers.sum(-1, keepdims=True), exponents, root=False, bits=23)
    return arithmetic.truncate(arithmetic.multiply(np.multiply, arithmetic.mask(powers), inverse), 32)


def _unit_length(arithmetic: Arithmetic, layer: UnitLength, x: np.ndarray, epsilon: np.ndarray) -> np.ndarray:
    length = x.shape[-1]
    wide = arithmetic.widen(x)
    _check_factors(arithmetic, wide)
    if layer.centred:
        mean = arithmetic.truncate(wide.sum(-1, keepdims=True) * round(2**32 / length), 32)
        wide -= arithmetic.widen(mean)
    masked = arithmetic.mask(wide)
    squares = arithmetic.multiply(lambda a, b: np.einsum("...i,...i", a, b)[..., None], masked, masked)
    # The inverse is 2^(bits + 30) / √total, and the last truncation divides by 2^32.
    bits = unit_length_bits(length) + 2
    exponents = range(int(math.log2(length * MIN_SPREAD**2 / 2)) // 2, _TOP_EXPONENT + 1)
    inverse, too_small = _invert(arithmetic, squares + epsilon, exponents, root=True, bits=bits)
    arithmetic.check(too_small << 62)
    return arithmetic.truncate(arithmetic.multiply(np.multiply, masked, inverse), 32)


def _invert(
    arithmetic: Arithmetic, total: np.ndarray, exponents: range, *, root: bool, bits: int
) -> tuple[Masked, np.ndarray]:
    """A multiple of 1 / total or of its root, and shares of whether the total is too small for that.

    The total is 2 · 4^j · m, for one j of `exponents` and an m from 1 to 4. Comparisons find j. A series gives
    1 / m or 1 / √(2m) times 2^bits, which is then multiplied by 4 or 2 for each exponent above j.
    """
    powers = np.array(exponents, np.uint64)
    thresholds = np.uint64(2) << 2 * powers
    below = arithmetic.is_negative(arithmetic.plus(total.repeat(len(powers), -1), -thresholds))

    def choose(options: np.ndarray) -> np.ndarray:
        """Shares of the option for j. Each threshold that the total is below moves to the one before."""
        changes = options[:-1] - options[1:]
        return arithmetic.plus((below[..., 1:] * changes).sum(-1, keepdims=True), options[-1:])

    to_top = choose(np.uint64(1) << 2 * (_TOP_EXPONENT - powers))
    back = choose(np.uint64(1) << (1 if root else 2) * (powers[-1] - powers))
    opened, masks = arithmetic.mask(np.stack([total, to_top, back]))
    masked_total, masked_to_top, masked_back = zip(opened, masks, strict=True)
    # This is m · 2^61, so its top half is m as an angle for a period of 8.
    angles = arithmetic.truncate(arithmetic.multiply(np.multiply, masked_total, masked_to_top), 32)
    mantissa = arithmetic.series(series.INVERSE_ROOT if root else series.INVERSE, angles)
    masked_mantissa = arithmetic.mask(arithmetic.widen(arithmetic.truncate(mantissa, SERIES_BITS - bits)))
    return arithmetic.mask(arithmetic.multiply(np.multiply, masked_mantissa, masked_back)), below[..., :1]
