"""`privacy.noise=sites`: each site adds the whole noise, and trusts nobody."""

import math
from collections.abc import Collection, Sequence

from fedward_core.dp.mechanism import Mechanism
from fedward_core.dp.placement.base import NoisePlacement
from fedward_core.plan import Member


class SitesNoise(NoisePlacement):
    @property
    def against(self) -> str:
        return "everyone, even if the coordinator and all other hospitals collude"

    def if_all_collude(self, mechanism: Mechanism) -> Mechanism:
        return mechanism

    def growth(self, sites: Sequence[Member]) -> float:
        return math.sqrt(len(sites))

    def late_noise(
        self, mechanism: Mechanism, sites: Sequence[Member], unconfirmed: Collection[str] = ()
    ) -> None:
        return None
