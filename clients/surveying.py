"""The end of a survey at a site: comparing the round's noised sum with the site's own images. Nothing is sent."""

import math

import numpy as np

from clients.global_model import open_sum
from clients.local_data import examples_of, model_of
from clients.site import Site
from fedward_core.dp.allowance import STATISTICS_ROUND
from fedward_core.dp.mechanism import patient_weights
from fedward_core.survey_findings import SurveyFindings, class_counts, noised_class_counts, unlikeness
from fedward_core.versions import Aggregate

_SCALE = math.sqrt(2)
"""What `sum_statistics` divides by, so that counts and features together have a sensitivity of 1."""


def record_findings(site: Site, version: Aggregate) -> None:
    """Save what the survey shows. The site has verified `version`."""
    plan, task = site.plan, site.plan.task
    total = _SCALE * open_sum(plan, version, keys=site.keyring, model=model_of(site)).astype(np.float64)
    counts, features = np.split(total, [task.count_length])
    contributors = [plan.member(name) for name in version.contributors]
    mechanism = site.schedule.for_round(contributors[0], STATISTICS_ROUND)
    noise = (
        _SCALE * mechanism.noise_multiplier * site.schedule.placement.growth(contributors)
        if mechanism
        else 0.0
    )

    examples = examples_of(site, "train")
    weights = patient_weights(examples.patients)
    own_counts = task.count_labels(examples.labels, weights)
    own = np.zeros((examples.patient_count, len(features)))
    np.add.at(
        own, examples.patients, weights[:, None] * examples.inputs.take(np.arange(len(weights))).numpy()
    )
    is_in_sum = site.member in contributors
    elsewhere = task.read_counts(counts, floor=1e-9)[1] - len(own) * is_in_sum
    SurveyFindings(
        counts=noised_class_counts(task, counts, noise),
        own_counts=tuple(class_counts(task, own_counts)),
        unlikeness=unlikeness(
            own,
            features - own.sum(axis=0) * is_in_sum,
            elsewhere,
            noise=noise,
            count_noise=noise * math.sqrt(task.count_length),
        ),
    ).save(site.folder)
