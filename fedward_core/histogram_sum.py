"""The test histograms as one masked sum with shared noise, so that no site's own figures are released."""

import json
import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fedward_core.dp.mechanism import Mechanism
from fedward_core.dp.placement.base import LateNoise
from fedward_core.dp.schedule import Schedule
from fedward_core.encoding import Encoding
from fedward_core.he import masks
from fedward_core.he.packing import Width
from fedward_core.pairing import MaskKey
from fedward_core.plan import Plan
from fedward_core.released import MaskedHistograms, ReleasedSum
from fedward_core.store import digest_of
from fedward_core.summary import BALANCED, FEDERATED

SUMMED = FEDERATED, BALANCED
"""The ways of scoring that the sum has a row for."""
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

    @cached_property
    def pairing(self) -> str:
        """A digest of all that the sum's sites must agree on. An amendment of the plan leaves it as it is."""
        members = [(self.plan.member(site), key.public) for site, key in sorted(self.mask_keys.items())]
        terms = [(member.name, member.hospital, member.address, public) for member, public in members]
        return digest_of(json.dumps([self.plan.study_id, terms]).encode())

    def part(
        self, rows: np.ndarray, site: str, pair_secrets: Mapping[str, bytes], unconfirmed: Collection[str]
    ) -> MaskedHistograms:
        """One site's histograms, in the order of `SUMMED`, with its share of the noise and under its mask."""
        noise = self._noise(unconfirmed)
        integers = self._encoding(noise).encode(rows.ravel(), site=site, weight=1)
        mask = masks.Mask(site, pair_secrets, f"test metrics {self.pairing}".encode())
        masked = masks.masked(integers, mask).reshape(rows.shape).tolist()
        return MaskedHistograms(
            rows=dict(zip(SUMMED, masked, strict=True)), pairing=self.pairing, noise_share=noise.shares[site]
        )

    def accepts(self, site: str, part: MaskedHistograms) -> bool:
        """Whether `site` signed `part` for this very sum."""
        belongs = site in self.mask_keys and part.pairing == self.pairing and part.rows.keys() == set(SUMMED)
        return belongs and part.is_from(self.plan, site)

    def total(self, parts: Mapping[str, MaskedHistograms]) -> ReleasedSum:
        """The noised sum of the histograms. It means nothing unless `parts` has every site's."""
        noise, shares = self._noise(), math.fsum(part.noise_share for part in parts.values())
        rows = [np.array([part.rows[name] for name in SUMMED], np.uint64).ravel() for part in parts.values()]
        total = self._encoding(noise).dequantise(masks.unmasked_sum(rows)).reshape(len(SUMMED), -1)
        return ReleasedSum(
            sites=tuple(sorted(parts)),
            deviation=noise.mechanism.noise_multiplier * noise.mechanism.clip * shares**0.5,
            histograms=dict(zip(SUMMED, total.tolist(), strict=True)),
        )

    def _noise(self, unconfirmed: Collection[str] = ()) -> LateNoise:
        mechanism = histogram_mechanism(self.plan, len(SUMMED))
        sites = list(map(self.plan.member, self.mask_keys))
        noise = Schedule(self.plan).placement.late_noise(mechanism, sites, unconfirmed) if mechanism else None
        assert noise is not None, "Only a study that shares its noise sums the histograms."
        return noise

    def _encoding(self, noise: LateNoise) -> Encoding:
        cells = len(SUMMED) * self.plan.task.histogram_length
        return Encoding(Width.WIDE, cells, MOST_PATIENTS, len(self.mask_keys), noise)
