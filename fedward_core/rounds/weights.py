"""`training.exchange=weights`: sites train locally, and their weights are averaged (FedAvg)."""

import math
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from fedward_core.dp import allowance
from fedward_core.dp.mechanism import Mechanism
from fedward_core.dp.placement.base import LateNoise
from fedward_core.encoding import SIZE_MARGIN, Encoding, require_within, weight_of
from fedward_core.he.packing import Width
from fedward_core.plan import Member
from fedward_core.rounds.base import UNLIKELY, RoundCost, Trainer, TrainingRound
from fedward_core.rounds.state import State, unused
from fedward_core.settings import StudySettings
from fedward_core.versions import RoundTerms

if TYPE_CHECKING:
    from fedward_core.models.classifier import Classifier
    from fedward_core.training.inputs import Examples


class WeightsRound(TrainingRound):
    is_long = True
    releases_one_sum = False
    updates_statistics = True

    @classmethod
    def objection_to(cls, settings: StudySettings) -> str | None:
        if settings.training.learning_rate is None:
            return "Set training.learning_rate. It is derived only with training.exchange=gradients."
        return None

    def sample_rate(self, member: Member) -> float:
        return min(1.0, (self.plan.settings.training.batch_size or math.inf) / member.size)

    def mechanism(self, member: Member, round_: int) -> Mechanism | None:
        return allowance.for_training(
            self.plan, self.group, sample_rate=self.sample_rate(member), steps=self._steps(member)
        )

    def contribute(self, trainer: Trainer, state: State, round_: int) -> np.ndarray:
        """The trained weights' offset from the initial ones, times the site's weight."""
        from fedward_core.training import local

        member, model = trainer.member, state.load_into(trainer.model)
        mechanism, seed = self.mechanism(member, round_), self._seed(member, round_)
        local.train(
            model,
            trainer.examples,
            self.plan.settings.training,
            mechanism=mechanism,
            size=member.size,
            seed=seed,
        )
        weights = model.vector()
        if site_level := allowance.for_site_level(self.plan):
            weights = clipped(np.subtract(weights, state.weights, dtype=np.float64), site_level.clip)
            weights += state.weights
        weights -= trainer.start.weights
        weights *= weight_of(self.plan, trainer.member)
        return weights

    def with_own_noise(self, values: np.ndarray, member: Member, terms: RoundTerms) -> np.ndarray:
        """DP-SGD has already noised each local step."""
        return values

    def encoding(
        self, terms: RoundTerms, length: int, *, statistics: int = 0, unconfirmed: Collection[str] = ()
    ) -> Encoding:
        site_level = allowance.for_site_level(self.plan)
        noise = LateNoise(site_level) if site_level else None
        largest = self.plan.settings.encryption.range
        return Encoding(Width.NARROW, length, largest, terms.capacity, noise, statistics)

    def values_of(self, model: Classifier) -> int:
        return model.parameter_count + model.statistic_count

    def require_in_range(self, values: np.ndarray, trainer: Trainer, weight: int) -> None:
        settings, trained = self.plan.settings, values[: trainer.model.parameter_count]
        if settings.encryption.enabled and not settings.privacy.site_level:
            require_within(trained, weight * settings.encryption.range, shown=settings.encryption.range)

    def statistics_of(self, model: Classifier) -> int:
        return model.statistic_count

    def carried(self, state: State) -> State:
        """The averaged weights replace the old ones whole."""
        return replace(state, weights=unused())

    def largest_norm(self, terms: RoundTerms, sites: Sequence[Member], length: int) -> float:
        """How far DP-SGD can have taken the weights by this round. Other training has no such bound."""
        settings, trainers = self.plan.settings, self.plan.trainers_of(self.group)
        smallest = min(trainers, key=lambda site: site.size)
        mechanism, training = self.mechanism(smallest, terms.round), settings.training
        if mechanism is None or settings.privacy.site_level or training.optimiser != "sgd":
            return math.inf
        assert training.learning_rate is not None
        batch = mechanism.sample_rate * smallest.size
        patients = SIZE_MARGIN * batch + UNLIKELY * (math.sqrt(SIZE_MARGIN * batch) + UNLIKELY)
        # The smallest site has about the most noise a step. Twice that covers the others.
        noise = 2 * mechanism.noise_multiplier * (math.sqrt(length) + UNLIKELY)
        step = training.learning_rate / (1 - training.momentum) * mechanism.clip * (patients + noise) / batch
        rounding = len(trainers) * math.sqrt(length) / self.encoding(terms, length).steps_per_unit
        travelled = (
            step * max(map(self._steps, trainers)) + rounding / smallest.size + 1e-6 * math.sqrt(length)
        )
        return terms.round * travelled * sum(site.size for site in sites)

    def step(
        self, total: np.ndarray, terms: RoundTerms, sites: Sequence[Member], *, carried: State, start: State
    ) -> State:
        weights = self._mean(total, sites)
        weights += start.weights
        return replace(carried, weights=weights)

    def cost(self, member: Member, model: Classifier) -> RoundCost:
        return RoundCost(
            steps=self._steps(member),
            images=self.plan.settings.training.local_epochs * member.size,
            carried=model.input_shape[0] * model.settings.centre,
        )

    def rehearse_step(self, model: Classifier, examples: Examples, mechanism: Mechanism | None) -> None:
        from fedward_core.training import local

        once = self.plan.settings.training.model_copy(update={"local_epochs": 1, "learning_rate": 1e-9})
        local.train(
            model, examples, once, mechanism=mechanism and replace(mechanism, sample_rate=1, steps=1), size=1
        )

    def _steps(self, member: Member) -> int:
        return self.plan.settings.training.local_epochs * math.ceil(1 / self.sample_rate(member) - 1e-9)


def clipped(step: np.ndarray, clip: float) -> np.ndarray:
    """FedViTBloc's bound on a whole site's step. One that is not finite counts as none."""
    length = float(np.linalg.norm(step))
    return step * (clip / max(length, clip)) if np.isfinite(length) else np.zeros_like(step)
