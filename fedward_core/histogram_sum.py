"""The test histograms as one masked sum with shared noise, so that no site's own figures are released."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from fedward_core.dp.mechanism import Mechanism
from fedward_core.dp.placement.base import LateNoise
from fedward_core.dp.schedule import Schedule
from fedward_core.encoding import Encoding
from fedward_core.he import masks
from fedward_core.he.packing import Width
from fedward_core.pairing import MaskKey, pairing_of
from fedward_core.plan import Plan

MOST_PATIENTS = 1e7
"""A site's count in one cell is clamped to this."""


def histogram_mechanism(plan: Plan, rows: int) -> Mechanism | None:
    """One release holds a row of histograms for each way in which the test patients were scored."""
    return Schedule(plan).single_release(clip=plan.task.histogram_sensitivity * rows**0.5)


@dataclass(frozen=True)
class HistogramSum:
    plan: Plan
    mask_keys: Mapping[str, MaskKey]
    """The sites whose histograms make up the sum."""

    @property
    def pairing(self) -> str:
        return pairing_of(self.plan, self.mask_keys)

    def part(
        self, rows: np.ndarray, site: str, pair_secrets: Mapping[str, bytes], unconfirmed: Collection[str]
    ) -> np.ndarray:
        """One site's histograms with its share of the noise, under its mask."""
        integers = self._encoding(rows.shape, unconfirmed).encode(rows.ravel(), site=site, weight=1)
        mask = masks.Mask(site, pair_secrets, f"test metrics {rows.shape} {self.pairing}".encode())
        return masks.masked(integers, mask).reshape(rows.shape)

    def total(self, parts: Sequence[np.ndarray]) -> np.ndarray:
        """The noised sum of the histograms, from every site's `part`."""
        shape = parts[0].shape
        return (
            self._encoding(shape)
            .dequantise(masks.unmasked_sum([part.ravel() for part in parts]))
            .reshape(shape)
        )

    def share(self, site: str, unconfirmed: Collection[str]) -> float:
        """The part of the noise's variance that `site` adds."""
        return self._noise(1, unconfirmed).shares[site]

    def deviation(self, rows: int, shares: float) -> float:
        """The standard deviation of the noise in each cell of the total, given the sum of the sites' shares."""
        mechanism = self._noise(rows).mechanism
        return mechanism.noise_multiplier * mechanism.clip * shares**0.5

    def _noise(self, rows: int, unconfirmed: Collection[str] = ()) -> LateNoise:
        mechanism, sites = histogram_mechanism(self.plan, rows), list(map(self.plan.member, self.mask_keys))
        noise = Schedule(self.plan).placement.late_noise(mechanism, sites, unconfirmed) if mechanism else None
        assert noise is not None, "Only a study that shares its noise sums the histograms."
        return noise

    def _encoding(self, shape: tuple[int, ...], unconfirmed: Collection[str] = ()) -> Encoding:
        noise = self._noise(shape[0], unconfirmed)
        return Encoding(Width.WIDE, shape[0] * shape[1], MOST_PATIENTS, len(self.mask_keys), noise)
