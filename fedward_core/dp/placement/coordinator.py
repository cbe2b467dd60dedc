"""`privacy.noise=coordinator`: the coordinator adds the noise to the encrypted sum (FedViTBloc, Algorithm 1)."""

from collections.abc import Collection, Sequence

from fedward_core.dp.mechanism import Mechanism
from fedward_core.dp.placement.base import LateNoise, NoisePlacement
from fedward_core.plan import Member
from fedward_core.settings import StudySettings


class CoordinatorNoise(NoisePlacement):
    trusts_coordinator = True

    @classmethod
    def objection_to(cls, settings: StudySettings) -> str | None:
        if not settings.round_kind.releases_one_sum:
            return "privacy.noise=coordinator noises one summed gradient a round. Set training.exchange=gradients."
        if not settings.encryption.enabled:
            return "The coordinator may add noise only to a sum that it cannot read. Set encryption.enabled=true."
        return None

    @property
    def against(self) -> str:
        return "everyone but the coordinator, provided that it adds the noise and colludes with no hospital"

    def if_all_collude(self, mechanism: Mechanism) -> None:
        return None

    def growth(self, sites: Sequence[Member]) -> float:
        return 1.0

    def late_noise(
        self, mechanism: Mechanism, sites: Sequence[Member], unconfirmed: Collection[str] = ()
    ) -> LateNoise:
        return LateNoise(mechanism)
