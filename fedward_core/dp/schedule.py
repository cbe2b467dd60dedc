"""Every release that a plan allows, with its mechanism. Sites, coordinator and auditor derive the same one."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

from fedward_core.dp.accounting import calibrate
from fedward_core.dp.mechanism import Mechanism
from fedward_core.plan import JOINT_GROUP, Member, Plan
from fedward_core.tuning import MAX_CANDIDATES, Grid, candidates_for

STATISTICS_ROUND = 0
"""Before training, the sites sum their class counts and, if the head is centred, their features."""


@dataclass(frozen=True)
class Schedule:
    """Training, validation and test patients are disjoint, so each split may spend the whole ε.

    Every mechanism is None when patient privacy is off.
    """

    plan: Plan

    @property
    def rounds(self) -> range:
        """A whole site's statistics are not clipped, so site-level privacy goes without them."""
        settings = self.plan.settings
        return range(1 if settings.privacy.site_level else STATISTICS_ROUND, settings.rounds + 1)

    def for_round(self, member: Member, round_: int) -> Mechanism | None:
        """What one round releases about `member`'s training patients."""
        settings, privacy = self.plan.settings, self.plan.settings.privacy
        whole = self.single_release(clip=1.0)
        if whole is None:
            return None
        statistics = replace(
            whole, noise_multiplier=whole.noise_multiplier / math.sqrt(self._statistics_share)
        )
        if round_ == STATISTICS_ROUND:
            return statistics
        rate = self.sample_rate(member)
        local_steps = settings.training.local_epochs * math.ceil(1 / rate - 1e-9)
        steps = 1 if settings.training.exchange == "gradients" else local_steps
        return calibrate(
            Mechanism(clip=privacy.clip, noise_multiplier=0, sample_rate=rate, steps=steps),
            epsilon=privacy.epsilon,
            delta=privacy.delta,
            times=settings.rounds,
            beside=(statistics,) if STATISTICS_ROUND in self.rounds else (),
        )

    def sample_rate(self, member: Member) -> float:
        """From declared sizes alone. A summed gradient needs one rate for its whole group."""
        training, size = self.plan.settings.training, float(member.size)
        if training.exchange == "gradients":
            sizes = self.founding_sizes(self.plan.group_of(member))
            size = sum(sizes) / len(sizes)
        return min(1.0, (training.batch_size or math.inf) / size)

    def single_release(self, *, clip: float) -> Mechanism | None:
        """A split's only release: the tuning counts, or the test metrics."""
        privacy = self.plan.settings.privacy
        if not privacy.enabled:
            return None
        return replace(calibrate(Mechanism(1, 0), epsilon=privacy.epsilon, delta=privacy.delta), clip=clip)

    @cached_property
    def site_level(self) -> Mechanism | None:
        """One round of FedViTBloc's server step, whose unit is a site's whole update."""
        settings, level = self.plan.settings, self.plan.settings.privacy.site_level
        if level is None:
            return None
        draft = Mechanism(clip=level.clip, noise_multiplier=0)
        return calibrate(draft, epsilon=level.epsilon, delta=level.delta, times=settings.rounds)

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
        return Grid(candidates, self.plan.task, balanced, release.noise_multiplier if release else 0)

    def noise_growth(self, sites: int) -> float:
        """The deviation of the noise in a sum over `sites` sites, in units of one mechanism's."""
        return 1.0 if self.plan.settings.coordinator_adds_noise else math.sqrt(sites)

    @cached_property
    def _statistics_share(self) -> float:
        """That round's share of the training patients' budget, in units of 1/σ², which add up.

        A noisy centre shifts every feature, so small or very private studies spend more on it.
        """
        whole, sizes = self.single_release(clip=1.0), self.founding_sizes(JOINT_GROUP)
        if whole is None or not self.plan.settings.model.centre:
            return 0.02
        return min(max(100 * whole.noise_multiplier * self.noise_growth(len(sizes)) / sum(sizes), 0.02), 0.3)

    def founding_sizes(self, group: str | None) -> list[int]:
        """Amendments do not change what is derived from these."""
        return [site.size for site in self.plan.founders if site.trains and self.plan.group_of(site) == group]
