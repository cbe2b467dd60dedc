"""A model in fixed point, ready to serve, and the encoding of what goes into it and comes out.

A value between layers is a signed 32-bit integer. A product is summed in 64 bits and keeps the top 32.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from fedward_core.errors import DataError, RangeError
from fedward_core.mpc.structure import Structure, channels_last

LIMIT = 2**30
"""Values lie strictly within ±LIMIT. The spare bit lets them be widened, and subtracted for a maximum."""
WEIGHT_SCALE = 2**32
"""What keeping the top half of a product divides by."""
INPUT_SCALE = 2**20
OUTPUT_SCALE = 2**40
"""The logits keep all 64 bits. This and INPUT_SCALE are the only public scales, the same for any model."""

MAX_PIXEL = 4.0
MAX_FEATURE = 64.0
MAX_FEATURE_RMS = 8.0


@dataclass(frozen=True, eq=False)
class Weights:
    """Of one product."""

    kernel: np.ndarray = field(repr=False)
    """(channel, height, width, input channel) as floats, or `Product.weight_shape` in fixed point."""
    bias: np.ndarray = field(repr=False)


@dataclass(frozen=True, eq=False)
class Network:
    """A traced model, in floating point. It cannot be served before it is calibrated."""

    structure: Structure
    weights: Mapping[int, Weights]


@dataclass(frozen=True, eq=False)
class Program:
    """The public structure and, by step, the owner's secret weights with each layer's scale folded in."""

    structure: Structure
    weights: Mapping[int, Weights]


def check_inputs(batch: np.ndarray) -> None:
    if batch.ndim not in (2, 4):
        raise DataError(f"A batch of shape {batch.shape} holds neither images nor vectors of features.")
    if not np.isfinite(batch).all():
        raise RangeError("An input to encrypted inference is not finite. Check the images and the backbone.")


def clamp(batch: np.ndarray) -> np.ndarray:
    """Bring inputs within the range that models are calibrated for, and put their channels last."""
    if batch.ndim == 4:
        return np.moveaxis(batch.clip(-MAX_PIXEL, MAX_PIXEL), 1, -1)
    batch = batch.clip(-MAX_FEATURE, MAX_FEATURE)
    rms = np.sqrt(np.square(batch).mean(axis=1, keepdims=True))
    return (batch / np.maximum(1, rms / MAX_FEATURE_RMS)).reshape(-1, *channels_last(batch.shape[1:]))


def encode_inputs(batch: np.ndarray) -> np.ndarray:
    return np.rint(clamp(batch.astype(np.float32)) * INPUT_SCALE).astype(np.int32, order="C").view(np.uint32)


def decode_logits(words: np.ndarray) -> np.ndarray:
    return words.view(np.int64).reshape(len(words), -1) / OUTPUT_SCALE
