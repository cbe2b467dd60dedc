"""`privacy.noise=shared`: each hospital adds a part of the noise, and masks hide the parts.

With h hospitals in a sum and t colluders, each adds 1 / (h - t) of the variance. Colluders can take their own
parts out again, and what the other h - t added is still the whole noise.
"""

import math
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace

from fedward_core.dp.mechanism import Mechanism
from fedward_core.dp.placement.base import LateNoise, NoisePlacement
from fedward_core.errors import PolicyError
from fedward_core.plan import Member
from fedward_core.settings import StudySettings


class SharedNoise(NoisePlacement):
    shares_noise = True

    @classmethod
    def objection_to(cls, settings: StudySettings) -> str | None:
        if settings.kind != "joint" or not settings.encryption.enabled:
            return (
                "privacy.noise=shared needs masks, which only an encrypted joint study has. "
                "Set privacy.noise=sites."
            )
        if not settings.round_kind.releases_one_sum:
            return (
                "privacy.noise=shared covers one summed gradient a round, not several local steps. "
                "Set training.exchange=gradients, or privacy.noise=sites."
            )
        return None

    def objection(self) -> str | None:
        plan = self.plan
        if (objection := super().objection()) or plan.hides_updates:
            return objection
        return (
            f"privacy.noise=shared needs {plan.colluders + 2} hospitals in every round, two more than "
            f"privacy.colluders, and a round of this plan may have {plan.min_hospitals}. "
            "Let more hospitals train in each round, lower privacy.colluders, or set privacy.noise=sites."
        )

    @property
    def against(self) -> str:
        colluders = self.plan.colluders
        hospitals = "any one hospital" if colluders == 1 else f"up to {colluders} hospitals"
        return f"the coordinator together with {hospitals}"

    def if_all_collude(self, mechanism: Mechanism) -> Mechanism:
        """Only the hospital's own part is left, which is smallest when all hospitals answer."""
        honest = self._honest([member for member in self.plan.members if member.trains])
        return replace(mechanism, noise_multiplier=mechanism.noise_multiplier / math.sqrt(honest))

    def growth(self, sites: Sequence[Member]) -> float:
        honest = max(self._honest(sites), 1)
        return math.sqrt((honest + self.plan.colluders) / honest)

    def late_noise(
        self, mechanism: Mechanism, sites: Sequence[Member], unconfirmed: Collection[str] = ()
    ) -> LateNoise:
        sites_at = Counter(site.hospital for site in sites)
        honest = self._honest(sites)
        if honest < 2:
            raise PolicyError(
                f"A sum over {len(sites_at)} hospitals cannot share its noise against {self.plan.colluders} colluders."
            )
        doubted = len(sites_at.keys() & unconfirmed)
        if honest - doubted < 2:  # The caller can count on nobody else, so it adds the whole noise.
            return LateNoise(mechanism, {site.name: 1.0 for site in sites})
        # The others may not share the caller's doubts, so it adds the doubted hospitals' parts itself.
        shares = {site.name: (1 / sites_at[site.hospital] + doubted) / honest for site in sites}
        return LateNoise(mechanism, shares)

    def _honest(self, sites: Sequence[Member]) -> int:
        return len({site.hospital for site in sites}) - self.plan.colluders
