"""Dealing patients into passes, the micro-batches that bound memory whatever the size of a step."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

MAX_IMAGES_PER_PATIENT = 16


def rows_per_pass(input_shape: tuple[int, ...]) -> int:
    """It follows from the plan alone, never from the data."""
    side = input_shape[-1]
    if len(input_shape) == 1 or (side <= 32 and len(input_shape) == 3):
        return 80  # A step of 64 images expected then nearly always takes one pass.
    return 32 if side <= 64 else 16 if side <= 320 else 4


@dataclass(frozen=True)
class Pass:
    """Whole patients, each in adjacent rows."""

    images: np.ndarray
    """The image in each row."""
    counts: np.ndarray
    """How many rows each patient fills."""

    def by_patient(self, rows: Tensor) -> Iterator[Tensor]:
        """Views shaped patients x images x ..., one for each run of patients with equally many images."""
        start = 0
        for patients, images in self._runs:
            yield rows[start : start + patients * images].unflatten(0, (patients, images))
            start += patients * images

    def per_row(self, values: Tensor) -> Tensor:
        """Repeat each patient's value for each of their rows."""
        return values[self.owners.to(values.device)]

    @cached_property
    def owners(self) -> Tensor:
        """The patient of each row, numbered from 0 within this pass."""
        return torch.from_numpy(np.repeat(np.arange(len(self.counts)), self.counts))

    @cached_property
    def _runs(self) -> list[tuple[int, int]]:
        return [(len(list(run)), images) for images, run in itertools.groupby(self.counts.tolist())]


def deal(owners: np.ndarray, images: np.ndarray, rows: int) -> Iterator[Pass]:
    """Passes of at most `rows` of `images`. A patient with too many gives a fresh random subset."""
    limit = min(rows, MAX_IMAGES_PER_PATIENT)
    sizes = np.bincount(owners[images])
    if sizes.max(initial=0) > limit:
        images = np.random.default_rng().permutation(images)
    # The largest patients first, so that small ones fill the passes and runs are few.
    images = images[np.lexsort((owners[images], -sizes[owners[images]]))]
    sizes = np.sort(sizes[sizes > 0])[::-1]
    rank = np.arange(len(images)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    images, counts = images[rank < limit], np.minimum(sizes, limit)
    ends = np.cumsum(counts)
    patient = row = 0
    while patient < len(counts):
        last = int(np.searchsorted(ends, row + rows, side="right"))
        yield Pass(images[row : ends[last - 1]], counts[patient:last])
        patient, row = last, int(ends[last - 1])
