"""A model in fixed point, ready to serve, and the encoding of what goes into it and comes out."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from fedward_core.errors import DataError, RangeError
from fedward_core.mpc.fixed_point import (
    INPUT_SCALE,
    MAX_FEATURE,
    MAX_FEATURE_RMS,
    MAX_PIXEL,
    OUTPUT_SCALE,
    RANGE,
)
from fedward_core.mpc.structure import Structure, channels_last


@dataclass(frozen=True, eq=False)
class LayerWeights:
    """The secrets of one layer."""

    kernel: np.ndarray = field(repr=False)
    """Of a product: (channel, height, width, input channel) as floats, or `weight_shape` in fixed point."""
    bias: np.ndarray = field(repr=False)
    """What the layer adds. It is the only secret of a constant or a norm."""

    @classmethod
    def of_bias(cls, bias: np.ndarray) -> LayerWeights:
        """For a layer with no kernel."""
        return cls(np.empty(0), bias)


@dataclass(frozen=True, eq=False)
class Program:
    """The public structure and, by step, the owner's secret weights with each layer's scale folded in."""

    structure: Structure
    weights: Mapping[int, LayerWeights]


def check_inputs(batch: np.ndarray) -> None:
    """Refuse a batch that no model could take."""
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


def encode_inputs(batch: np.ndarray, structure: Structure) -> tuple[np.ndarray, np.ndarray]:
    """The batch as words, and which of its inputs are out of range. Those are sent as zeros."""
    batch = batch.astype(np.float32)
    if structure.input_scale is None:
        scaled = clamp(batch) * INPUT_SCALE
    else:
        scaled = np.moveaxis(batch, 1, -1) * structure.input_scale
    flagged = np.abs(scaled).max(axis=(1, 2, 3)) > RANGE
    scaled[flagged] = 0
    return np.rint(scaled).astype(np.int32, order="C").view(np.uint32), flagged


def decode_logits(words: np.ndarray, flagged: np.ndarray) -> np.ndarray:
    """From each image's flag and logits, as `Guard.reveal` gives them. A flagged image's logits are NaN."""
    logits = words[:, 1:].view(np.int64) / OUTPUT_SCALE
    logits[flagged | (words[:, 0] != 0)] = np.nan
    return logits
