"""One study's account in a site's budget: what its plan allows the site to release, and how much of that is used."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Literal, Self

from fedward_core.dp.accounting import epsilon_of
from fedward_core.dp.mechanism import Mechanism
from fedward_core.dp.schedule import Schedule
from fedward_core.plan import Member, Plan

StudyStanding = Literal["open", "finished", "cancelled", "withdrawn"]
"""Only an open study can be charged, and no study opens again."""

DECLARED_SIZES = "declared sizes"
"""The name of the account that is not a study's, but pays for the noised sizes on the site's card."""
COUNTS = "tuning counts"
"""The name of an ensemble's release from the validation split."""
EVERYONE = "everyone"
NO_NOISE = Mechanism(clip=math.inf, noise_multiplier=0)
"""How a release without patient privacy is recorded. It costs an infinite ε."""


@dataclass(frozen=True)
class Allowance:
    """A number of steps of one mechanism on one split."""

    split: str
    noise_multiplier: float
    sample_rate: float
    steps: int
    """How many the plan allows."""
    against: str = EVERYONE
    """Whom the noise protects against."""
    noise_if_all_collude: float = 0
    """The noise multiplier that is left if all other parties pool what they know."""
    used: int = 0
    """How many of the steps are charged."""
    forgotten: int = 0
    """Further steps that count as spent, because the home was restored and may have forgotten them."""

    @property
    def key(self) -> tuple[str, float, float]:
        """What a charge must match."""
        return self.split, self.noise_multiplier, self.sample_rate


Splits = tuple[tuple[Mechanism, ...], ...]
"""A study's mechanisms, grouped by split. Nobody is in two splits, so the study costs what its dearest one does."""


@dataclass(frozen=True)
class Account:
    """A study's allowances at one site."""

    study: str
    unit: str
    delta: float
    allowances: tuple[Allowance, ...]
    standing: StudyStanding = "open"
    outside_filter: bool = False
    """The study was admitted by the plain sum of ε. Once it has spent anything, it keeps its whole reservation."""

    @classmethod
    def for_plan(cls, plan: Plan, member: Member, unit: str) -> Self:
        """Everything that `member` may release under `plan`. A member that does not train may release nothing."""
        allowances = _allowances_of(plan, member) if member.trains else ()
        return cls(plan.study_id, unit, plan.settings.privacy.delta, allowances)

    def updated(self, planned: Account) -> Self:
        """This account with the allowances of an amended plan. What was used stays."""
        allowances = {old.key: replace(old, steps=old.used) for old in self.allowances}
        for new in planned.allowances:
            old = allowances.get(new.key, new)
            allowances[new.key] = replace(
                new, steps=max(new.steps, old.used), used=old.used, forgotten=old.forgotten
            )
        return replace(self, allowances=tuple(allowances.values()))

    @property
    def is_study(self) -> bool:
        """False for the account of the declared sizes."""
        return not self.study.startswith(DECLARED_SIZES)

    @property
    def has_spent(self) -> bool:
        """Whether anything is charged or taken as forgotten."""
        return any(each.used or each.forgotten for each in self.allowances)

    def charged(self) -> Splits:
        """The releases that have a record."""
        return self._splits(lambda each: each.used)

    def spent(self) -> Splits:
        """The releases that were, or may have been, made."""
        return self._splits(lambda each: each.used + each.forgotten)

    def committed(self, *, if_all_collude: bool = False) -> Splits:
        """What is spent, and what is still reserved."""
        reserves = self.standing == "open" or (self.outside_filter and self.has_spent)
        return self._splits(
            lambda each: (each.steps if reserves else each.used) + each.forgotten, if_all_collude
        )

    def _splits(self, steps_of: Callable[[Allowance], int], if_all_collude: bool = False) -> Splits:
        splits: dict[str, list[Mechanism]] = {}
        for each in self.allowances:
            if steps := steps_of(each):
                noise = each.noise_if_all_collude if if_all_collude else each.noise_multiplier
                splits.setdefault(each.split, []).append(Mechanism(1, noise, each.sample_rate, steps))
        return tuple(map(tuple, splits.values()))


def round_release(round_: int) -> str:
    """The name under which a round is charged."""
    return f"round {round_}"


@lru_cache(maxsize=4096)
def study_epsilon(splits: Splits, delta: float) -> float:
    """The ε of one study, by the accountant that its noise was calibrated with."""
    return max((epsilon_of(mechanisms, delta) for mechanisms in splits), default=0.0)


def detection_rate(splits: Splits, *, false_alarms: float) -> float:
    """The most often that any test can spot a patient who took part, if it flags others at this rate.

    Every (ε, δ) that holds bounds it by e^ε times `false_alarms`, plus δ (Wasserman and Zhou).
    """
    deltas = [0.9 * 0.8**step for step in range(40)]
    return min(
        1.0, *(math.exp(min(study_epsilon(splits, delta), 50)) * false_alarms + delta for delta in deltas)
    )


def _allowances_of(plan: Plan, member: Member) -> tuple[Allowance, ...]:
    schedule, settings = Schedule(plan), plan.settings
    releases: list[tuple[str, Mechanism | None, int]] = []
    if plan.group_of(member) in plan.training_groups:
        # Every round after the first is released by the same mechanism.
        first, *later = schedule.rounds
        releases.append(("train", schedule.for_round(member, first), 1))
        if later:
            releases.append(("train", schedule.for_round(member, later[0]), len(later)))
    if settings.kind == "ensemble":
        releases.append(("val", schedule.single_release(clip=1), 1))
    if not settings.survey:
        releases.append(("test", schedule.single_release(clip=1), 1))

    allowances: dict[tuple[str, float, float], Allowance] = {}
    for split, mechanism, times in releases:
        paid = mechanism or NO_NOISE
        allowance = Allowance(split, paid.noise_multiplier, paid.sample_rate, paid.steps * times)
        placement = schedule.placement
        # A site adds the whole noise to what it releases from the other splits, unless sites share their noise.
        is_placed = split == "train" or placement.shares_noise
        left = placement.if_all_collude(paid) if is_placed else paid
        if left != paid:
            allowance = replace(allowance, against=placement.against)
        if left is not None:
            allowance = replace(allowance, noise_if_all_collude=left.noise_multiplier)
        earlier = allowances[allowance.key].steps if allowance.key in allowances else 0
        allowances[allowance.key] = replace(allowance, steps=earlier + allowance.steps)
    return tuple(allowances.values())
