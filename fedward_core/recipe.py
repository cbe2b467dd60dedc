"""The arithmetic of the statistics round, and the step size that follows from ε and the declared sizes."""

import math

import numpy as np

from fedward_core.dp.mechanism import patient_weights
from fedward_core.dp.schedule import STATISTICS_ROUND, Schedule
from fedward_core.plan import Plan

# Chosen on HAM10000's validation split, for a linear head on centred features of unit length.
_NOISE_ALLOWANCE = 1.3
"""How far the noise alone may move one weight over a study, roughly."""
_LARGEST_STEP = 500.0
"""Past this, in learning rate / (1 - momentum), the steps overshoot even without noise."""


def sum_statistics(
    labels: np.ndarray, patients: np.ndarray, features: np.ndarray | None, classes: int
) -> np.ndarray:
    """Class counts, then summed features if any. One patient moves the whole vector by at most 1."""
    weights = patient_weights(patients)
    counts = np.bincount(labels, weights, classes)
    if features is None:
        return counts
    features = np.nan_to_num(features, nan=0, posinf=0, neginf=0).astype(np.float64)
    lengths = np.maximum(np.linalg.norm(features, axis=1), 1)
    return np.concatenate([counts, (weights / lengths) @ features]) / math.sqrt(2)


def read_statistics(plan: Plan, total: np.ndarray, *, sites: int) -> tuple[np.ndarray, np.ndarray]:
    """Class priors and the features' centre, from the noised sum of `sites` sites' statistics."""
    counts, features = np.split(total.astype(np.float64), [len(plan.settings.classes)])
    schedule = Schedule(plan)
    mechanism = schedule.for_round(plan.founders[0], STATISTICS_ROUND)
    noise = mechanism.noise_multiplier * schedule.noise_growth(sites) if mechanism else 0.0
    # A count lost in the noise must not make its class look vanishingly rare, and so win every balanced vote.
    counts = np.maximum(counts, max(noise, 0.5))
    patients = math.fsum(counts)
    return (counts / patients).astype(np.float32), (features / patients).astype(np.float32)


def step_size(plan: Plan, group: str, round_: int, *, noised: bool = True) -> float:
    """For a round that exchanges gradients. It falls linearly to zero, which averages the late noise away."""
    settings, schedule = plan.settings, Schedule(plan)
    site = plan.trainers_of(group)[0]
    rate = settings.training.learning_rate
    if rate is None:
        gain, mechanism = _LARGEST_STEP, schedule.for_round(site, round_)
        if noised and mechanism is not None:
            sizes = schedule.founding_sizes(group)
            sites = settings.training.sites_per_round or len(sizes)
            images = mechanism.sample_rate * sites * sum(sizes) / len(sizes)
            noise = mechanism.noise_multiplier * mechanism.clip * schedule.noise_growth(sites) / images
            gain = min(gain, _NOISE_ALLOWANCE / (noise * math.sqrt(settings.rounds / 3)))
        rate = gain * (1 - settings.training.momentum)
    return rate * (1 - (round_ - 1) / settings.rounds) / schedule.sample_rate(site)
