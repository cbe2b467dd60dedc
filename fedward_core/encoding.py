"""How a round's values become integers that add up exactly, with room for every site and for the noise."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from fedward_core.dp.mechanism import Mechanism
from fedward_core.dp.randomness import LARGEST_DEVIATION
from fedward_core.dp.schedule import STATISTICS_ROUND, Schedule
from fedward_core.errors import RangeError
from fedward_core.he.packing import Width
from fedward_core.plan import Member, Plan
from fedward_core.versions import RoundTerms

LIMB = 1024
"""BatchNorm statistics outgrow weights, so each takes two integers and has this many times the range."""
SIZE_MARGIN = 4
"""A site may hold this many times the images that it declares, and its clipped sums still fit."""


def weight_of(plan: Plan, member: Member) -> int:
    """A site counts by its declared size, except that site-level privacy needs all to count alike."""
    return 1 if plan.settings.privacy.site_level else member.size


def capacity_of(plan: Plan, group: str) -> int:
    """The most weight that one round can gather."""
    weights = sorted((weight_of(plan, site) for site in plan.trainers_of(group)), reverse=True)
    return sum(weights[: plan.settings.training.sites_per_round])


@dataclass(frozen=True)
class Encoding:
    """A site of weight w sends values within ±w × `reach`; the weights sum to at most `capacity`."""

    width: Width
    length: int
    reach: float
    capacity: int
    noise: Mechanism | None
    """What the coordinator adds to the sum."""

    @classmethod
    def of(cls, plan: Plan, terms: RoundTerms, length: int) -> Self:
        settings = plan.settings
        if terms.round != STATISTICS_ROUND and settings.training.exchange == "weights":
            return cls(
                Width.NARROW, length, settings.encryption.range, terms.capacity, Schedule(plan).site_level
            )
        # Sums over patients are small vectors, and in the wide form their rounding costs no privacy to speak of.
        noise = None
        if settings.coordinator_adds_noise:
            noise = Schedule(plan).for_round(plan.trainers_of(terms.group)[0], terms.round)
        reach = SIZE_MARGIN * max(settings.encryption.range, settings.privacy.clip)
        return cls(Width.WIDE, length, reach, terms.capacity, noise)

    @cached_property
    def steps_per_unit(self) -> float:
        """The finest scale at which the largest sum plus the largest noise stays within the width's limit."""
        deviations = LARGEST_DEVIATION * self.noise.noise_multiplier if self.noise else 0.0
        clip = self.noise.clip if self.noise else 0.0
        room = self.width.limit * 7 / 8 - deviations * math.sqrt(
            self.length
        )  # An eighth is for `bound`'s slack.
        if room < self.width.limit / 8:
            raise RangeError(
                f"The noise for {self.length} values leaves no room for the update. "
                "Train fewer values or rounds, or raise privacy.site_level.epsilon."
            )
        return room / (self.capacity * self.reach + deviations * clip)

    def bound(self, weight: int) -> int:
        """The largest integer that a site may send. The slack holds its rounding and low limbs."""
        return math.floor(weight * self.reach * self.steps_per_unit) + LIMB // 2 + 1

    def quantise(self, values: np.ndarray, *, weight: int, statistics: int = 0) -> np.ndarray:
        """Round to integers. The last `statistics` values take two each."""
        scaled = np.multiply(values, self.steps_per_unit, dtype=np.float64)
        np.rint(scaled, out=scaled)
        if statistics:
            high = np.rint(scaled[-statistics:] / LIMB)
            scaled[-statistics:] -= high * LIMB
            scaled = np.concatenate([scaled, high])
        bound = self.bound(weight)
        if not (scaled.min() >= -bound and scaled.max() <= bound):  # A NaN fails both.
            raise RangeError(
                f"The update holds a value that is not finite, or beyond ±{self.reach:g}. "
                "Lower training.learning_rate, or raise encryption.range."
            )
        return scaled.astype(np.int64)

    def dequantise(self, integers: np.ndarray, *, statistics: int = 0) -> np.ndarray:
        values = integers[: len(integers) - statistics] / self.steps_per_unit
        if statistics:
            values[-statistics:] += integers[-statistics:] * (LIMB / self.steps_per_unit)
        return values

    def draw_noise(self) -> np.ndarray | None:
        if self.noise is None:
            return None
        return self.noise.integer_noise(self.length, steps_per_unit=self.steps_per_unit)
