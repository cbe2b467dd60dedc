"""How a plan's ε is divided among the releases from one split of the patients."""

import math
from dataclasses import replace

from fedward_core.dp.accounting import calibrate
from fedward_core.dp.mechanism import Mechanism
from fedward_core.dp.placement import placement_of
from fedward_core.plan import Plan

STATISTICS_ROUND = 0
"""Before training, the sites sum their class counts and, if the head is centred, their features."""


def rounds_of(plan: Plan) -> range:
    """A whole site's statistics are not clipped, so a study with site-level privacy has no round for them."""
    settings = plan.settings
    return range(1 if settings.privacy.site_level else STATISTICS_ROUND, settings.rounds + 1)


def for_one_release(plan: Plan) -> Mechanism | None:
    """The mechanism that spends the whole ε at once, with a clip of 1. None if patient privacy is off."""
    privacy = plan.settings.privacy
    if not privacy.enabled:
        return None
    return calibrate(Mechanism(clip=1.0, noise_multiplier=0), epsilon=privacy.epsilon, delta=privacy.delta)


def for_statistics(plan: Plan, group: str) -> Mechanism | None:
    """A small part of the training patients' budget, in units of 1/σ², which add up.

    A noisy centre shifts every feature, so small or very private studies spend more on it.
    A survey releases nothing else, and spends it all.
    """
    whole = for_one_release(plan)
    if whole is None or plan.settings.survey:
        return whole
    part = 0.02
    if plan.model_of(group).centre:
        founders = plan.founding_trainers(group)
        growth = placement_of(plan).growth(founders)
        part = min(
            max(100 * whole.noise_multiplier * growth / sum(site.size for site in founders), 0.02), 0.3
        )
    return replace(whole, noise_multiplier=whole.noise_multiplier / math.sqrt(part))


def for_training(plan: Plan, group: str, *, sample_rate: float, steps: int) -> Mechanism | None:
    """One training round, such that all of them and the statistics together spend the whole ε."""
    privacy, statistics = plan.settings.privacy, for_statistics(plan, group)
    if statistics is None:
        return None
    return calibrate(
        Mechanism(clip=privacy.clip, noise_multiplier=0, sample_rate=sample_rate, steps=steps),
        epsilon=privacy.epsilon,
        delta=privacy.delta,
        times=plan.settings.rounds,
        beside=(statistics,) if STATISTICS_ROUND in rounds_of(plan) else (),
    )


def for_site_level(plan: Plan) -> Mechanism | None:
    """One round of FedViTBloc's server step, whose unit is a site's whole update. It has an ε of its own."""
    level = plan.settings.privacy.site_level
    if level is None:
        return None
    draft = Mechanism(clip=level.clip, noise_multiplier=0)
    return calibrate(draft, epsilon=level.epsilon, delta=level.delta, times=plan.settings.rounds)
