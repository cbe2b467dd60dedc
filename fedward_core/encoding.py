"""How a site's values become integers that add up exactly, with room for every site and for the noise."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fedward_core.dp.placement.base import LateNoise
from fedward_core.dp.randomness import LARGEST_DEVIATION
from fedward_core.errors import RangeError
from fedward_core.he.packing import Width
from fedward_core.plan import Member, Plan

LIMB = 1024
"""BatchNorm statistics outgrow weights, so each takes two integers and has this many times the range."""
SIZE_MARGIN = 4
"""A site may hold this many times the images that it declares, and its clipped sums still fit."""

_CHUNK = 1 << 15  # Values per pass: few enough to stay in the CPU's cache.


def weight_of(plan: Plan, member: Member) -> int:
    """A site counts by its declared size, except that site-level privacy needs all to count alike."""
    return 1 if plan.settings.privacy.site_level else member.size


def capacity_of(plan: Plan, group: str) -> int:
    """The most weight that one round can gather."""
    weights = sorted((weight_of(plan, site) for site in plan.trainers_of(group)), reverse=True)
    return sum(weights[: plan.settings.training.sites_per_round])


def require_within(values: np.ndarray, bound: float, *, shown: float) -> None:
    """Raise RangeError unless all values are within ±`bound`, which stands for ±`shown` in the plan's units."""
    if not (values.min() >= -bound and values.max() <= bound):  # A NaN fails both.
        raise RangeError(
            f"The update holds a value that is not finite, or beyond ±{shown:g}. "
            "Lower training.learning_rate, or raise encryption.range."
        )


@dataclass(frozen=True)
class Encoding:
    """A site of weight w sends values within ±w × `largest_value`. The weights sum to at most `capacity`."""

    width: Width
    length: int
    """How many integers a site sends."""
    largest_value: float
    capacity: int
    noise: LateNoise | None = None
    """The noise that the values still lack. None if they have it all, or need none."""
    statistics: int = 0
    """How many of the values, at the end, are BatchNorm statistics."""

    @cached_property
    def steps_per_unit(self) -> float:
        """The finest scale at which the largest sum plus the largest noise stays within the width's limit."""
        deviations = clip = 0.0
        if self.noise:
            adders = len(self.noise.shares) or 1
            deviations = adders * LARGEST_DEVIATION * self.noise.mechanism.noise_multiplier
            clip = self.noise.mechanism.clip
        # An eighth of the range is kept for the slack in `bound`.
        room = self.width.limit * 7 / 8 - deviations * math.sqrt(self.length)
        if room < self.width.limit / 8:
            raise RangeError(
                f"The noise for {self.length} values leaves no room for the update. "
                "Train fewer values or rounds, or raise privacy.site_level.epsilon."
            )
        return room / (self.capacity * self.largest_value + deviations * clip)

    def bound(self, weight: int) -> int:
        """The largest integer that a site may send, with its part of the noise."""
        shared = self.noise is not None and not self.noise.by_coordinator
        return self._bound_without_noise(weight) + (self._largest_noise if shared else 0)

    def bound_of_sum(self, weights: list[int]) -> int:
        """The largest integer in a sum from honest sites of these weights."""
        by_coordinator = self.noise is not None and self.noise.by_coordinator
        return sum(map(self.bound, weights)) + (self._largest_noise if by_coordinator else 0)

    def encode(self, values: np.ndarray, *, site: str, weight: int, spare: int = 0) -> np.ndarray:
        """A site's integers, with its part of any shared noise, and then `spare` unset places."""
        if self.noise is None:
            return self.quantise(values, weight=weight, spare=spare)
        # Refusing values that still lack noise would tell of the patients. Clamping moves no two values apart.
        largest = weight * self.largest_value
        integers = self.quantise(np.clip(values, -largest, largest), weight=weight, spare=spare)
        if not self.noise.by_coordinator:
            integers[: self.length] += self._draw(self.noise.shares[site])
        return integers

    def quantise(self, values: np.ndarray, *, weight: int, spare: int = 0) -> np.ndarray:
        """Round to integers, or refuse values that are out of range."""
        plain = len(values) - self.statistics
        integers = np.empty(len(values) + self.statistics + spare, self.width.integer_type)
        for start in range(0, plain, _CHUNK):
            span = slice(start, min(start + _CHUNK, plain))
            integers[span] = self._within_range(self._rounded(values[span]), weight)
        if self.statistics:
            whole = self._rounded(values[plain:])
            high = np.rint(whole / LIMB)
            integers[plain : plain + 2 * self.statistics] = self._within_range(
                np.concatenate([whole - high * LIMB, high]), weight
            )
        return integers

    def dequantise(self, integers: np.ndarray, *, overwrite: bool = False) -> np.ndarray:
        """Back to float64. With `overwrite` it reuses the memory of int64 `integers`, which is much faster."""
        statistics, count = self.statistics, len(integers) - self.statistics
        values = integers[:count].view(np.float64) if overwrite else np.empty(count)
        for start in range(0, count, _CHUNK):
            span = slice(start, min(start + _CHUNK, count))
            values[span] = integers[span] / self.steps_per_unit
        if statistics:
            values[-statistics:] += integers[-statistics:] * (LIMB / self.steps_per_unit)
        return values

    def coordinators_noise(self) -> np.ndarray | None:
        """A fresh draw of what the coordinator adds to the sum, if it adds anything."""
        return self._draw(1.0) if self.noise and self.noise.by_coordinator else None

    def _draw(self, share: float) -> np.ndarray:
        assert self.noise is not None
        return self.noise.mechanism.integer_noise(
            self.length, steps_per_unit=self.steps_per_unit, share=share
        )

    @property
    def _largest_noise(self) -> int:
        assert self.noise is not None
        deviation = self.noise.mechanism.integer_deviation(self.length, steps_per_unit=self.steps_per_unit)
        return math.ceil(LARGEST_DEVIATION * deviation)

    def _bound_without_noise(self, weight: int) -> int:
        """The slack holds a site's rounding, and the low halves of its statistics."""
        return math.floor(weight * self.largest_value * self.steps_per_unit) + LIMB // 2 + 1

    def _rounded(self, values: np.ndarray) -> np.ndarray:
        scaled = np.multiply(values, self.steps_per_unit, dtype=np.float64)
        return np.rint(scaled, out=scaled)

    def _within_range(self, rounded: np.ndarray, weight: int) -> np.ndarray:
        require_within(rounded, self._bound_without_noise(weight), shown=self.largest_value)
        return rounded
