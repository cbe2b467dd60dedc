"""Fitting a traced model into 32-bit values, by its owner alone and on generated inputs alone.

Each product scales its output to fill the range, and the next undoes that. The factors live inside the secret
weights, so nobody else learns them. The generated inputs only decide precision and how rarely an image is
flagged. That no product can wrap unnoticed is proved from the weights, for every input.
"""

import math
from collections.abc import Mapping
from functools import partial

import numpy as np

from fedward_core.errors import ModelError
from fedward_core.mpc.convolution import pack
from fedward_core.mpc.evaluation import evaluate, walk
from fedward_core.mpc.fixed_point import (
    INPUT_SCALE,
    LIMIT,
    MAX_FEATURE,
    MAX_FEATURE_RMS,
    MAX_PIXEL,
    MIN_SPREAD,
    OUTPUT_SCALE,
    RANGE,
    WEIGHT_BITS,
    factor_range,
)
from fedward_core.mpc.layers import Add, AnyLayer, Constant, MatMul, Max, Product, Relu, UnitLength
from fedward_core.mpc.plain import TracedModel, apply_plain, split
from fedward_core.mpc.program import LayerWeights, Program, clamp
from fedward_core.mpc.structure import Structure

MARGIN = 16
"""How many times a value may exceed the largest that any generated input gave its layer."""
TOLERANCE = 2e-3
"""Of a logit: an error this large moves a probability by at most 1e-3."""
CURVED_TOLERANCE = 1e-2
"""The same for a model with norms or smooth activations, whose public scales leave it fewer bits."""
RELATIVE_TOLERANCE = 1e-4
"""Of the largest logit, added to the above, since float32 is not exact either."""
MAX_SCALE = 2.0**40
MAX_GAIN = 960
"""The most that a checked product may enlarge integers: its 64 bits hold 1,024 times LIMIT."""
_WEIGHT_SCALE = 2.0**WEIGHT_BITS

_REMEDY = "Training probably diverged: lower training.learning_rate or raise privacy.epsilon."


def fit(model: TracedModel, inputs: np.ndarray, expected: np.ndarray) -> Program:
    """Rescale `model`, and check on `inputs` that it still gives the logits `expected` of the module."""
    structure = model.structure
    probes = np.concatenate([extreme_inputs(inputs.shape[1:]), inputs])
    if model.front:
        probes = np.moveaxis(model.front(probes), 1, -1)
        # This scale becomes public, and so it depends on the public layers alone.
        input_scale = 2.0 ** np.floor(np.log2(_ceiling(RANGE, _peak(probes))))
        structure = structure.model_copy(update={"input_scale": float(input_scale)})
    else:
        probes = clamp(probes)
    with np.errstate(all="ignore"):
        scales = _scales(model, structure, _peaks(model, probes))
        rounded = {
            index: _round(structure, scales, index, weights) for index, weights in model.weights.items()
        }
        rehearsal = evaluate(
            structure, partial(_rehearse, structure, scales, rounded), probes[-len(inputs) :]
        )
    error = _peak(rehearsal.reshape(expected.shape) - expected)
    tolerance = CURVED_TOLERANCE if model.public_scales else TOLERANCE
    if not error <= tolerance + RELATIVE_TOLERANCE * _peak(expected):
        raise ModelError(
            f"Under encryption the model's logits would be off by {error:.2g}, and {tolerance} is allowed. "
            f"Its values span too wide a range, or it changes a view of a tensor in place. {_REMEDY}"
        )
    encoded = {index: _encode(structure.steps[index].layer, rounded.pop(index)) for index in model.weights}
    return Program(structure, encoded)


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


def _peaks(model: TracedModel, probes: np.ndarray) -> np.ndarray:
    """The largest size of each value."""
    peaks = np.zeros(len(model.structure.shapes))
    for batch in split(model.structure, probes):
        outputs = walk(model.structure, partial(apply_plain, model.weights), batch)
        peaks = np.maximum(peaks, [_peak(batch), *map(_peak, outputs)])
    if not np.isfinite(peaks).all():
        raise ModelError(f"The model's weights or outputs are not finite. {_REMEDY}")
    return peaks


def _scales(model: TracedModel, structure: Structure, peaks: np.ndarray) -> np.ndarray:
    """For each value, the factor from its real size to its integer."""
    families = np.array(model.families)
    last = len(structure.steps) - 1
    public = {**model.public_scales, families[-1]: OUTPUT_SCALE / _WEIGHT_SCALE}
    public[families[0]] = structure.input_scale or INPUT_SCALE
    scales = np.array([public.get(family, MAX_SCALE) for family in range(families.max() + 1)], float)

    def lower(value: int, ceiling: float) -> bool:
        """Keep a value's scale below `ceiling`, if the owner may choose it. Says whether it changed."""
        changed = families[value] not in public and ceiling < scales[families[value]]
        if changed:
            scales[families[value]] = ceiling
        return changed

    for value, peak in enumerate(peaks):
        lower(value, _ceiling(RANGE, peak))
    gains = {}
    for index, step in enumerate(structure.steps):
        if isinstance(step.layer, UnitLength):
            length = structure.shapes[index + 1][2]
            peak = max(peaks[step.sources[0]], math.sqrt(model.weights[index].bias.item() / length))
            lower(step.sources[0], _ceiling(factor_range(length), peak))
        elif isinstance(step.layer, Product) and structure.is_checked(index):
            gains[index] = _gains(model.weights[index].kernel).max()
        elif isinstance(step.layer, Product) and index != last:
            lower(index + 1, 2 * RANGE / _largest_from_input(structure, model.weights[index], 1))

    # The logits' scale is fixed. So a finer source would leave the last weights too few bits, and a coarser
    # one would let the logits wrap.
    (source,) = structure.steps[last].sources
    kernel = model.weights[last].kernel
    lower(source, INPUT_SCALE * max(1, _peak(kernel)))
    if families[source] not in public:
        coarsest = 1.1 * _gains(kernel).max() * LIMIT * OUTPUT_SCALE / 2**63
        scales[families[source]] = max(scales[families[source]], coarsest)

    # Lowering one scale can lower those after it. What does not settle is refused when it is rounded.
    for _ in gains:
        sources = {index: families[structure.steps[index].sources[0]] for index in gains}
        changes = [
            lower(index + 1, scales[sources[index]] * MAX_GAIN / gain) for index, gain in gains.items()
        ]
        if not any(changes):
            break
    return scales[families]


def _round(structure: Structure, scales: np.ndarray, index: int, weights: LayerWeights) -> LayerWeights:
    """A layer's weights as whole numbers. Raises ModelError if some input could make its output wrap unseen."""
    step = structure.steps[index]
    scale = scales[index + 1]
    if isinstance(step.layer, Constant):
        return LayerWeights.of_bias(np.rint(weights.bias.astype(np.float64) * scale))
    source_scale = scales[step.sources[0]]
    if isinstance(step.layer, UnitLength):
        rounded = LayerWeights.of_bias(np.rint(weights.bias.astype(np.float64) * source_scale**2))
        fits = rounded.bias.item() < 2**59
    else:
        kernel = np.rint(weights.kernel * np.float32(scale * _WEIGHT_SCALE / source_scale))
        rounded = LayerWeights(kernel, np.rint(weights.bias.astype(np.float64) * scale * _WEIGHT_SCALE))
        if structure.reads_input(index) and structure.input_scale is None:
            largest = _largest_from_input(structure, rounded, INPUT_SCALE)
        else:
            largest = (_gains(kernel) * LIMIT + np.abs(rounded.bias)).max()
        if structure.is_checked(index):
            fits = largest < 2**64 - 2 * LIMIT * _WEIGHT_SCALE  # Only beyond this would it look small again.
        else:
            fits = largest < (2**63 if structure.is_last(index) else 3 * RANGE * _WEIGHT_SCALE)
    if not fits:
        raise ModelError(f"The model's weights or outputs are too large for encrypted inference. {_REMEDY}")
    return rounded


def _rehearse(
    structure: Structure,
    scales: np.ndarray,
    rounded: Mapping[int, LayerWeights],
    index: int,
    layer: AnyLayer,
    *sources: np.ndarray,
) -> np.ndarray:
    """A layer with its rounded weights, and with as much noise as truncation makes among ten parties."""
    scale = np.float32(scales[index + 1])
    step = structure.steps[index]
    integers = [x * np.float32(scales[value]) for x, value in zip(sources, step.sources, strict=True)]
    in_range = True
    if isinstance(layer, UnitLength) or (isinstance(layer, MatMul) and not layer.averages):
        in_range = max(map(_peak, integers)) < factor_range(integers[0].shape[-1])
    if isinstance(layer, Product):
        y = apply_plain(rounded, index, layer, *integers) / np.float32(scale * _WEIGHT_SCALE)
    elif isinstance(layer, Constant):
        y = rounded[index].bias.astype(np.float32) / scale
    elif isinstance(layer, UnitLength):
        y = apply_plain(rounded, index, layer, *integers)
        squares = integers[0].var(-1) if layer.centred else np.square(integers[0]).mean(-1)
        in_range &= squares.min() + rounded[index].bias.item() / y.shape[-1] > MIN_SPREAD**2
    else:
        y = apply_plain(rounded, index, layer, *sources)
    if structure.is_last(index):
        return y
    if not (in_range and _peak(y) * scale < RANGE):
        raise ModelError(
            f"The model's outputs are too large, or too far apart in size, for encrypted inference. {_REMEDY}"
        )
    if isinstance(layer, Relu | Max | Add | Constant):
        return y
    return y + np.random.default_rng(index).standard_normal(y.shape, np.float32) / scale


def _encode(layer: AnyLayer, rounded: LayerWeights) -> LayerWeights:
    kernel = pack(layer, rounded.kernel) if isinstance(layer, Product) else rounded.kernel
    return LayerWeights(*(values.astype(np.int64).view(np.uint64) for values in (kernel, rounded.bias)))


def _largest_from_input(structure: Structure, weights: LayerWeights, input_scale: float) -> float:
    """The largest output that any clamped input can give a product."""
    if len(structure.input_shape) == 3:
        largest = _gains(weights.kernel) * MAX_PIXEL
    else:
        lengths = np.linalg.norm(weights.kernel.reshape(len(weights.kernel), -1).astype(np.float64), axis=1)
        longest_input = MAX_FEATURE_RMS * math.sqrt(structure.input_shape[0])
        largest = np.minimum(_gains(weights.kernel) * MAX_FEATURE, lengths * longest_input)
    return (1.001 * largest * input_scale + np.abs(weights.bias)).max()  # With room for the input's rounding.


def _gains(kernel: np.ndarray) -> np.ndarray:
    """The most that each output channel can be, for inputs within ±1."""
    return np.abs(kernel).reshape(len(kernel), -1).sum(1, dtype=np.float64)


def _ceiling(limit: int, peak: float) -> float:
    """The scale at which `peak` is the margin away from `limit`."""
    return limit / MARGIN / max(peak, limit / MARGIN / MAX_SCALE)


def _peak(values: np.ndarray) -> float:
    return float(np.maximum(values.max(), -values.min()))
