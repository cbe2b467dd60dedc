"""Who adds the noise to a sum over sites. Each choice is one file, listed in `fedward_core.variants`."""

from fedward_core.dp.placement.base import NoisePlacement
from fedward_core.dp.placement.sites import SitesNoise
from fedward_core.plan import Plan
from fedward_core.variants import NOISE_PLACEMENTS


def placement_of(plan: Plan) -> NoisePlacement:
    """Without patient privacy there is no noise to place, so nothing is left to others."""
    privacy = plan.settings.privacy
    return NOISE_PLACEMENTS[privacy.noise](plan) if privacy.enabled else SitesNoise(plan)
