"""What the trained part of a model reads: cached features, or pixels."""

import copy
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from fedward_core.errors import DataError
from fedward_core.inputs import input_for
from fedward_core.models.classifier import Classifier
from fedward_core.training.feature_cache import cached_features
from fedward_core.training.pixels import flip_at_random, normalise

MEMORY_BYTES = 2**30
"""Decoded images are kept up to this size. A larger set is decoded again at each use."""


class Inputs:
    """The input of `model.private` for each of `images`."""

    def __init__(self, model: Classifier, images: Sequence[str], cache: Path) -> None:
        self._images = list(images)
        self._input = input_for(model.settings)
        self._mean, self._std = model.mean, model.std
        self._features = self._pixels = None
        if model.backbone is not None:
            self._features = cached_features(model.backbone, self._images, cache)
        elif len(self) * math.prod(model.input_shape) <= MEMORY_BYTES:
            self._pixels = self._input.read_all(self._images)

    def __len__(self) -> int:
        return len(self._images)

    def among(self, indices: np.ndarray) -> Self:
        """The inputs of some of the images, without reading them again."""
        part = copy.copy(self)
        part._images = [self._images[index] for index in indices]
        part._features = None if self._features is None else self._features[indices]
        part._pixels = None if self._pixels is None else self._pixels[indices]
        return part

    def take(
        self, indices: np.ndarray, *, augment: bool = False, random: np.random.Generator | None = None
    ) -> Tensor:
        """A new float32 batch. `augment` flips pixels at random and leaves features alone."""
        if self._features is not None:
            return torch.from_numpy(self._features[indices])
        if self._pixels is not None:
            pixels = self._pixels[indices]
        else:
            pixels = self._input.read_all([self._images[index] for index in indices])
        if augment:
            flip_at_random(pixels, random or np.random.default_rng(), upright=self._input.settings.upright)
        return normalise(pixels, self._mean, self._std)

    def batches(self, size: int) -> Iterator[np.ndarray]:
        """Everything in order, as C-contiguous float32 arrays of at most `size` rows."""
        for start in range(0, len(self), size):
            yield self.take(np.arange(start, min(start + size, len(self)))).contiguous().numpy()


@dataclass(frozen=True)
class Examples:
    inputs: Inputs
    labels: np.ndarray
    patients: np.ndarray
    """Each image's patient, numbered from 0."""
    derived: dict[type, Any] = field(default_factory=dict, init=False, repr=False, compare=False)
    """What training has worked out from these examples and may use again, by its type."""

    def __post_init__(self) -> None:
        if not len(self.inputs) == len(self.labels) == len(self.patients):
            raise DataError(
                f"{len(self.inputs)} images have {len(self.labels)} labels and {len(self.patients)} "
                "patient numbers. Give one of each per image."
            )

    @property
    def patient_count(self) -> int:
        return int(self.patients.max(initial=-1)) + 1
