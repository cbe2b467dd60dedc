"""The round before training: sites sum their class counts and, if the head is centred, their features."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from fedward_core.dp import allowance
from fedward_core.dp.mechanism import Mechanism, patient_weights
from fedward_core.dp.placement import placement_of
from fedward_core.plan import Member
from fedward_core.rounds.base import Trainer, TrainingRound
from fedward_core.rounds.state import State
from fedward_core.rounds.summed import SumOverPatients
from fedward_core.tasks import Task
from fedward_core.versions import RoundTerms

if TYPE_CHECKING:
    from fedward_core.models.classifier import Classifier


class StatisticsRound(SumOverPatients):
    is_long = True

    @property
    def _training(self) -> TrainingRound:
        return self.plan.settings.round_kind(self.plan, self.group)

    def mechanism(self, member: Member, round_: int) -> Mechanism | None:
        """In the place of a training round, it spends one step of that round's allowance."""
        if round_ == allowance.STATISTICS_ROUND:
            return allowance.for_statistics(self.plan, self.group)
        training = self._training.mechanism(member, round_)
        return training and replace(training, clip=1.0, steps=1)

    def contribute(self, trainer: Trainer, state: State, round_: int) -> np.ndarray:
        examples = trainer.examples
        weights = patient_weights(examples.patients)
        if mechanism := self.mechanism(trainer.member, round_):
            weights *= np.isin(examples.patients, mechanism.sample(examples.patient_count))
        features = None
        if self.plan.model_of(self.group).centre:
            features = examples.inputs.take(np.arange(len(weights))).numpy()
        return sum_statistics(self.plan.task, examples.labels, weights, features)

    def carried(self, state: State) -> State:
        """This step needs no starting state. A plan of format 1 still carries it, as its sites' saved answers do."""
        return State() if self.plan.format >= 2 else self._training.carried(state)

    def values_of(self, model: Classifier) -> int:
        return self.plan.task.count_length + model.input_shape[0] * model.settings.centre

    def step(
        self, total: np.ndarray, terms: RoundTerms, sites: Sequence[Member], *, carried: State, start: State
    ) -> State:
        mechanism = self.mechanism(self.plan.founding_trainers(self.group)[0], terms.round)
        noise = mechanism.noise_multiplier * placement_of(self.plan).growth(sites) if mechanism else 0.0
        priors, centre = read_statistics(self.plan.task, total, noise=noise)
        # A head that continues an earlier study was trained around that study's centre.
        if len(start.centre):
            return replace(start, priors=priors)
        logits = self.plan.task.starting_logits(priors)
        # Rounds that send offsets from the first weights would forget the bias, so only the others get it.
        keeps_weights = len(self._training.carried(start).weights)
        if logits is not None and len(centre) and keeps_weights:
            from fedward_core.models.heads import with_bias

            start = replace(start, weights=with_bias(start.weights, logits))
        return replace(start, priors=priors, centre=centre)


def sum_statistics(
    task: Task, labels: np.ndarray, weights: np.ndarray, features: np.ndarray | None
) -> np.ndarray:
    """Class counts, then summed features if any. A patient whose weights sum to 1 moves it by at most 1."""
    counts = task.count_labels(labels, weights)
    if features is None:
        return counts
    features = np.nan_to_num(features, nan=0, posinf=0, neginf=0).astype(np.float64)
    lengths = np.maximum(np.linalg.norm(features, axis=1), 1)
    return np.concatenate([counts, (weights / lengths) @ features]) / math.sqrt(2)


def read_statistics(task: Task, total: np.ndarray, *, noise: float) -> tuple[np.ndarray, np.ndarray]:
    """Class priors and the features' centre, from summed statistics whose noise has this deviation."""
    counts, features = np.split(total.astype(np.float64), [task.count_length])
    # A count lost in the noise must not make its class look vanishingly rare, and so win every balanced vote.
    priors, patients = task.read_counts(counts, floor=max(noise, 0.5))
    return priors.astype(np.float32), (features / patients).astype(np.float32)
