"""What a site computes from its training patients in a round. Only `releases` calls these."""

import numpy as np

from clients.global_model import State
from clients.local_data import examples_of, model_of, start_of
from clients.site import Site
from fedward_core import recipe
from fedward_core.dp.mechanism import Mechanism
from fedward_core.encoding import weight_of
from fedward_core.training import local


def statistics(site: Site) -> np.ndarray:
    train, features = site.catalogue.split("train"), None
    if site.plan.model_of(site.group).centre:
        features = np.concatenate(list(examples_of(site, "train").inputs.batches(4096)))
    return recipe.sum_statistics(train.labels, train.patients, features, len(site.plan.settings.classes))


def gradient(site: Site, state: State, mechanism: Mechanism | None) -> np.ndarray:
    """The sum of the sampled patients' clipped gradients, without noise."""
    examples = examples_of(site, "train")
    sampler = mechanism or Mechanism(
        clip=0, noise_multiplier=0, sample_rate=site.schedule.sample_rate(site.member)
    )
    return local.gradient_sum(
        state.load_into(model_of(site)),
        examples,
        sampler.sample(examples.patient_count),
        clip=mechanism.clip if mechanism else None,
        augment=site.plan.settings.training.augment,
    )


def trained_weights(site: Site, state: State, mechanism: Mechanism | None) -> tuple[np.ndarray, int]:
    """FedAvg's local work: the trained weights' offset from the start, times the site's weight.

    Also returns how many of the values, at the end, are BatchNorm statistics.
    """
    model = state.load_into(model_of(site))
    settings = site.plan.settings.training
    local.train(model, examples_of(site, "train"), settings, mechanism=mechanism, size=site.member.size)
    weights = model.vector()
    if (site_level := site.schedule.site_level) is not None:
        weights = state.weights + clipped(weights.astype(np.float64) - state.weights, site_level.clip)
    weights -= start_of(site).weights
    weights *= weight_of(site.plan, site.member)
    return weights, model.statistic_count


def clipped(step: np.ndarray, clip: float) -> np.ndarray:
    """FedViTBloc's bound on a whole site's step. One that is not finite counts as none."""
    length = float(np.linalg.norm(step))
    return step * (clip / max(length, clip)) if np.isfinite(length) else np.zeros_like(step)
