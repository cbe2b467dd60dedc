"""Telling before a study whether its data is too small for its ε.

A linear head learns about each class's mean features, which have unit length. The noise on that mean has the length
σ √features / cases. On three kinds of image, accuracy fell by about 3 points at a length of 0.2, by 8 at 1, and
by 30 at 3.
"""

import math
from collections.abc import Sequence

import numpy as np

from clients.site import Site
from fedward.report.wording import listed
from fedward_core.dp.allowance import for_one_release
from fedward_core.dp.mechanism import patient_weights
from fedward_core.dp.placement import placement_of

_TOLERABLE_LENGTH = 0.5
_MOST_FEATURES = 2000
"""A network is judged as a head on this many features, which is lenient: it has more to learn."""


def noise_warning(sites: Sequence[Site], parameters: int) -> str | None:
    """A warning if `sites` have too little data to train a model of this many `parameters` at the plan's ε."""
    plan = sites[0].plan
    if (release := for_one_release(plan)) is None:
        return None
    task, unit, epsilon = plan.task, plan.unit or "patient", plan.settings.privacy.epsilon
    splits = [site.catalogue.split("train") for site in sites]
    counts = np.sum(
        [task.count_labels(part.labels, patient_weights(part.patients)) for part in splits], axis=0
    )
    priors, total = task.read_counts(counts, floor=1e-9)
    noise = release.noise_multiplier * placement_of(plan).growth([site.member for site in sites])
    needed = noise * math.sqrt(min(parameters / task.outputs, _MOST_FEATURES)) / _TOLERABLE_LENGTH
    if (usual := total * priors.mean()) < needed:
        return (
            f"The data is too small for ε = {epsilon:g}: it has {usual:,.0f} training {unit}s per class, and the noise "
            f"calls for about {needed:,.0f}. Expect the noise to cost several points, and runs to differ by as much. "
            "Add data or raise privacy.epsilon."
        )
    if rare := [
        name for name, share in zip(plan.settings.classes, priors, strict=True) if total * share < needed
    ]:
        return (
            f"At ε = {epsilon:g} a class calls for about {needed:,.0f} training {unit}s. "
            f"Expect the model to miss many cases of each class that has fewer: {listed(rare)}."
        )
    return None
