"""What the statistics and gradient rounds share: they release one sum over patients, noised once."""

import math
from collections.abc import Collection, Sequence

import numpy as np

from fedward_core.dp.placement import placement_of
from fedward_core.dp.placement.base import LateNoise
from fedward_core.encoding import SIZE_MARGIN, Encoding
from fedward_core.he.packing import Width
from fedward_core.plan import Member
from fedward_core.rounds.base import UNLIKELY, RoundKind
from fedward_core.versions import RoundTerms


class SumOverPatients(RoundKind):
    """The site's noise and the encoding's both follow from `_late_noise`, so they cannot disagree."""

    def with_own_noise(self, values: np.ndarray, member: Member, terms: RoundTerms) -> np.ndarray:
        mechanism = self.mechanism(member, terms.round)
        return values if mechanism is None or self._late_noise(terms) else mechanism.add_noise(values)

    def encoding(
        self, terms: RoundTerms, length: int, *, statistics: int = 0, unconfirmed: Collection[str] = ()
    ) -> Encoding:
        """These vectors are small, and in the wide form their rounding costs no privacy to speak of."""
        settings = self.plan.settings
        largest = SIZE_MARGIN * max(settings.encryption.range, settings.privacy.clip)
        return Encoding(Width.WIDE, length, largest, terms.capacity, self._late_noise(terms, unconfirmed))

    def largest_norm(self, terms: RoundTerms, sites: Sequence[Member], length: int) -> float:
        """Every patient at the clip and pointing one way, plus a whole noise from every site."""
        mechanism = self.mechanism(min(sites, key=lambda site: site.size), terms.round)
        if mechanism is None:
            return math.inf
        patients = SIZE_MARGIN * sum(site.size for site in sites)
        noise = mechanism.noise_multiplier * math.sqrt(len(sites)) * (math.sqrt(length) + UNLIKELY)
        return mechanism.clip * (patients + 2 * noise)  # Twice, as sites' mechanisms may differ a little.

    def _late_noise(self, terms: RoundTerms, unconfirmed: Collection[str] = ()) -> LateNoise | None:
        # Placements with late noise allow only rounds in which all sites have the same mechanism.
        mechanism = self.mechanism(self.plan.founding_trainers(self.group)[0], terms.round)
        if mechanism is None:
            return None
        sites = [self.plan.member(name) for name in terms.members]
        return placement_of(self.plan).late_noise(mechanism, sites, unconfirmed)
