"""The sampled Gaussian mechanism: one object that samples, states the clip, adds the noise and is accounted."""

import math
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np

from fedward_core.dp import randomness
from fedward_core.errors import RangeError

NARROWEST_SHARE = 16.0
"""The least deviation of a share of the noise, in integer steps. From here up, a Gaussian's rounding error is
independent of its value to within e^-1000."""


@dataclass(frozen=True)
class Mechanism:
    """`steps` noised sums over patients, each of whom moves a sum by at most `clip` in L2 norm."""

    clip: float
    noise_multiplier: float
    sample_rate: float = 1.0
    steps: int = 1

    def sample(self, patients: int) -> np.ndarray:
        """Poisson sampling: each patient is in with probability `sample_rate`, so the result may be empty."""
        return np.flatnonzero(randomness.uniform(patients) < self.sample_rate)

    def add_noise(self, total: Any, arrays: ModuleType = np) -> Any:
        """Add in float64 and round to float32, which drops the low bits that could betray the exact sum.

        With torch for `arrays`, `total` is a tensor, and the noise is made on its device.
        """
        noised = randomness.gaussian(math.prod(total.shape), arrays, total.device).reshape(total.shape)
        noised *= self.noise_multiplier * self.clip
        noised += total
        return arrays.asarray(noised, dtype=arrays.float32)

    def integer_noise(self, count: int, *, steps_per_unit: float, share: float = 1.0) -> np.ndarray:
        """Noise for a sum that its sites rounded to integers, with this `share` of the variance.

        Integer plus rounded Gaussian is the rounding of integer plus Gaussian, so the continuous mechanism's
        accounting holds. For a sum of shares it holds as long as each is many steps wide.
        """
        deviation = self.integer_deviation(count, steps_per_unit=steps_per_unit) * share**0.5
        if share < 1 and deviation < NARROWEST_SHARE:
            raise RangeError(
                "The encoding is too coarse to share this noise. Lower encryption.range, or set privacy.noise=sites."
            )
        return np.rint(deviation * randomness.gaussian(count)).astype(np.int64)

    def integer_deviation(self, count: int, *, steps_per_unit: float) -> float:
        """The standard deviation of the whole noise, in steps of 1 / `steps_per_unit`."""
        return self.noise_multiplier * self.integer_sensitivity(count, steps_per_unit=steps_per_unit)

    def integer_sensitivity(self, count: int, *, steps_per_unit: float) -> float:
        """Rounding two neighbouring sums can part them by one more step in each of `count` values."""
        return self.clip * steps_per_unit + count**0.5


def patient_weights(patients: np.ndarray) -> np.ndarray:
    """A weight per image such that each patient weighs 1, however many images they have."""
    return 1 / np.bincount(patients)[patients]
