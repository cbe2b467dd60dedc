"""The shared and adapted models beside training alone, with 95% intervals. All decide by the usual rule."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from clients.results import Scored
from fedward_core.scores.estimates import DEVIATIONS, Estimate
from fedward_core.scores.exact import METRICS, Answered, Metric
from fedward_core.scores.sheet import Scores
from fedward_core.summary import ADAPTED, ALONE, FEDERATED, OWN
from fedward_core.tasks import Task

MAJORITY = "majority"
"""The name of the contender that always gives the same answer."""
FEWEST_PATIENTS = 10
"""With fewer, no difference is called clear."""

Verdict = Literal["better", "worse", "unclear"]


@dataclass(frozen=True)
class Measure:
    """One metric of each contender. None is one that was not scored, not released or lost in the noise."""

    shared: Estimate | None = None
    adapted: Estimate | None = None
    alone: Estimate | None = None
    own: Estimate | None = None
    """In an ensemble, the hospital's own member."""
    majority: Estimate | None = None
    """Always giving the same answer, which is the commonest class."""
    gain: Estimate | None = None
    """Shared minus alone. Its interval allows for `noise`."""
    adapted_gain: Estimate | None = None
    """Adapted minus alone. Its interval allows for `noise`."""
    noise: float | None = None
    """The standard deviation by which other draws of the privacy noise would move the shared model's figure."""

    @property
    def verdict(self) -> Verdict | None:
        """Of the shared model against training alone."""
        return verdict_on(self.gain)

    @property
    def adapted_verdict(self) -> Verdict | None:
        """Of the adapted model against training alone."""
        return verdict_on(self.adapted_gain)


@dataclass(frozen=True)
class Comparison:
    """The contenders on one set of test patients."""

    exact: bool
    patients: int = 0
    images: int | None = None
    """None for noised figures, which count only patients."""
    accuracy: Measure = Measure()
    balanced_accuracy: Measure = Measure()
    auc: Measure = Measure()
    scores: dict[str, Scores] = field(default_factory=dict, repr=False, compare=False)
    """Each model's figures class by class."""


def verdict_on(gain: Estimate | None) -> Verdict | None:
    """A gain is clear if its interval leaves out zero."""
    if gain is None:
        return None
    return "better" if gain.interval[0] > 0 else "worse" if gain.interval[1] < 0 else "unclear"


def compare_exact(task: Task, scored: Scored, *, wobble: float | None = None) -> Comparison:
    """The gains are paired, since all models answered the same patients.

    `wobble` is the effect of the privacy noise on an accuracy, for a model whose `scored.noise` is unknown.
    """
    if not len(scored.labels):
        return Comparison(exact=True, images=0)

    def answered(probabilities: np.ndarray) -> Answered:
        return Answered.of(task, probabilities, scored.labels, scored.patients)

    models = {name: answered(probabilities) for name, probabilities in scored.probabilities.items()}
    shared, patients = models[FEDERATED], models[FEDERATED].patient_count
    redrawn = []
    if scored.noise is not None:
        logits = task.logits(shared.probabilities)
        redrawn = [answered(task.probabilities(logits + change)) for change in scored.noise]

    def measure(metric: Metric) -> Measure:
        noise = _deviation(redrawn, metric) if redrawn else wobble if metric != "auc" else None

        def gain(name: str) -> Estimate | None:
            found = models[name].gain_over(models[ALONE], metric) if {name, ALONE} <= models.keys() else None
            if found and patients < FEWEST_PATIENTS:
                return Estimate(found.value, (-1.0, 1.0))
            return found and found.widened(noise or 0)

        of = {name: getattr(model.scores, metric) for name, model in models.items()}
        return Measure(
            shared=of[FEDERATED],
            adapted=of.get(ADAPTED),
            alone=of.get(ALONE),
            own=of.get(OWN),
            majority=of.get(MAJORITY) if metric != "auc" else None,
            gain=gain(FEDERATED),
            adapted_gain=gain(ADAPTED),
            noise=noise,
        )

    scores = {name: model.scores for name, model in models.items()}
    return Comparison(
        exact=True, patients=patients, images=len(scored.labels), scores=scores, **_each(measure)
    )


def with_majority(task: Task, scored: Scored) -> Scored:
    """Add the contender that always answers what is commonest among the site's training images."""
    if not scored.training_counts.any():
        return scored
    priors = task.read_counts(scored.training_counts.astype(np.float64), floor=1e-9)[0]
    # Sharpened, so that every task's rule picks the commonest and not an average.
    constant = task.probabilities(1000 * task.logits(priors[None]))
    given = np.broadcast_to(constant, scored.probabilities[FEDERATED].shape)
    return replace(scored, probabilities=scored.probabilities | {MAJORITY: given})


def compare_noised(scores: dict[str, Scores]) -> Comparison:
    """From released counts, in which each patient weighs 1. The intervals cover chance and noise."""
    if FEDERATED not in scores:
        return Comparison(exact=False)

    def measure(metric: Metric) -> Measure:
        shared = getattr(scores[FEDERATED], metric)
        alone = getattr(scores[ALONE], metric) if ALONE in scores else None
        if not (shared and alone):
            return Measure(shared)
        # The pairing is unknown here. Taking the two as independent errs on the wide side.
        deviation = math.hypot(*(np.ptp(each.interval) / 2 for each in (shared, alone))) / DEVIATIONS
        gap = shared.value - alone.value
        return Measure(shared, alone=alone, gain=Estimate(gap, (gap, gap)).widened(deviation))

    return Comparison(exact=False, patients=scores[FEDERATED].cases, scores=scores, **_each(measure))


def _each(measure: Callable[[Metric], Measure]) -> dict[str, Any]:
    return {metric: measure(metric) for metric in METRICS}


def _deviation(redrawn: list[Answered], metric: Metric) -> float | None:
    found = [each.estimate(metric) for each in redrawn]
    values = [each.value for each in found if each]
    return float(np.std(values, ddof=1)) if len(values) > 1 else None
