"""Every release that a plan allows, with its mechanism. Sites, coordinator and auditor derive the same one."""

from dataclasses import dataclass, replace
from functools import cached_property

from fedward_core.dp import allowance
from fedward_core.dp.allowance import STATISTICS_ROUND
from fedward_core.dp.mechanism import Mechanism
from fedward_core.dp.placement import NoisePlacement, placement_of
from fedward_core.plan import Member, Plan
from fedward_core.rounds import training_round
from fedward_core.tuning import MAX_CANDIDATES, Grid, candidates_for

_NOISELESS_TEMPERATURE = 0.03
"""Chosen on HAM10000's training and validation images, where half or twice as much does about as well."""


@dataclass(frozen=True)
class Schedule:
    """Training, validation and test patients are disjoint, so each split may spend the whole ε.

    Every mechanism is None when patient privacy is off.
    """

    plan: Plan

    @property
    def rounds(self) -> range:
        return allowance.rounds_of(self.plan)

    @property
    def placement(self) -> NoisePlacement:
        return placement_of(self.plan)

    def for_round(self, member: Member, round_: int) -> Mechanism | None:
        """The most that one round releases about the training patients of `member`, a site that trains."""
        group = self.plan.group_of(member) or ""
        if round_ == STATISTICS_ROUND:
            return allowance.for_statistics(self.plan, group)
        return training_round(self.plan, group).mechanism(member, round_)

    def single_release(self, *, clip: float) -> Mechanism | None:
        """A split's only release: the tuning counts, or the test metrics."""
        whole = allowance.for_one_release(self.plan)
        return whole and replace(whole, clip=clip)

    @property
    def site_level(self) -> Mechanism | None:
        return allowance.for_site_level(self.plan)

    @cached_property
    def grid(self) -> Grid:
        """As many candidates as keep the noise on a score near two points."""
        settings = self.plan.settings
        balanced = settings.ensemble.metric == "balanced_accuracy"
        columns = self.plan.task.strata if balanced else 1
        release, most = self.single_release(clip=1.0), MAX_CANDIDATES
        if release is not None:
            sizes = [member.size for member in self.plan.founders if member.trains]
            patients = 0.15 * sum(sizes)  # Validation sizes are not declared; this guess only sizes the grid.
            affordable = (0.02 * patients / release.noise_multiplier) ** 2 / (len(sizes) * columns)
            most = min(most, int(affordable))
        candidates = candidates_for(len(self.plan.groups), most)
        return Grid(
            candidates,
            self.plan.task,
            balanced,
            release.noise_multiplier if release else 0,
            self.plan.is_routed,
        )

    def routing_temperature(self, width: int) -> float:
        """The squared distance from a hospital's centre that costs its member a factor of e in say.

        It grows with the noise in the best of the centres, so that noisy centres leave the weights nearly as tuned.
        """

        def squared_noise(group: str) -> float:
            sites, mechanism = self.plan.founding_trainers(group), allowance.for_statistics(self.plan, group)
            deviation = mechanism.noise_multiplier * self.placement.growth(sites) if mechanism else 0
            return 2 * width * (deviation / sum(site.size for site in sites)) ** 2

        return _NOISELESS_TEMPERATURE + min(map(squared_noise, self.plan.groups))
