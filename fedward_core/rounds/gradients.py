"""`training.exchange=gradients`: sites sum their patients' clipped gradients, and all take one step on the sum."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from fedward_core.dp import allowance
from fedward_core.dp.mechanism import Mechanism
from fedward_core.dp.placement import placement_of
from fedward_core.plan import Member
from fedward_core.rounds.base import RoundCost, Trainer, TrainingRound
from fedward_core.rounds.state import State
from fedward_core.rounds.summed import SumOverPatients
from fedward_core.settings import StudySettings
from fedward_core.versions import RoundTerms

if TYPE_CHECKING:
    from fedward_core.models.classifier import Classifier
    from fedward_core.training.inputs import Examples

# Chosen on HAM10000's validation split, for a linear head on centred features of unit length.
_NOISE_ALLOWANCE = 1.3
"""How far the noise alone may move one weight over a study, roughly."""
_LARGEST_STEP = 500.0
"""Past this, in learning rate / (1 - momentum), the steps overshoot even without noise."""


class GradientsRound(SumOverPatients, TrainingRound):
    is_long = False
    releases_one_sum = True
    updates_statistics = False

    @classmethod
    def objection_to(cls, settings: StudySettings) -> str | None:
        if settings.privacy.site_level:
            return "privacy.site_level clips whole updates. Set training.exchange=weights."
        if settings.training.optimiser != "sgd":
            return "training.exchange=gradients steps by SGD. Set training.optimiser=sgd."
        models = settings.ensemble.models or [settings.model]
        linear = all((model.train, model.head) == ("head", "linear") for model in models)
        if settings.training.learning_rate is None and not linear:
            return "Set training.learning_rate. It is derived only for a linear head on frozen features."
        return None

    def sample_rate(self, member: Member) -> float:
        """A summed gradient needs one rate for its whole group."""
        return min(1.0, (self.plan.settings.training.batch_size or math.inf) / self._usual_size)

    def mechanism(self, member: Member, round_: int) -> Mechanism | None:
        return allowance.for_training(self.plan, self.group, sample_rate=self.sample_rate(member), steps=1)

    def contribute(self, trainer: Trainer, state: State, round_: int) -> np.ndarray:
        """The sum of the sampled patients' gradients, clipped if there is a mechanism, and without noise."""
        from fedward_core.training import local

        mechanism = self.mechanism(trainer.member, round_)
        count, seed = trainer.examples.patient_count, self._seed(trainer.member, round_)
        if mechanism is None:
            drawn = np.random.default_rng(seed).random(count)
            patients = np.flatnonzero(drawn < self.sample_rate(trainer.member))
        else:
            patients = mechanism.sample(count)
        return local.gradient_sum(
            state.load_into(trainer.model),
            trainer.examples,
            patients,
            clip=mechanism.clip if mechanism else None,
            augment=self.plan.settings.training.augment,
            seed=seed,
        )

    def values_of(self, model: Classifier) -> int:
        return model.parameter_count

    def carried(self, state: State) -> State:
        return state

    def step(
        self, total: np.ndarray, terms: RoundTerms, sites: Sequence[Member], *, carried: State, start: State
    ) -> State:
        return self.descend(carried, self._mean(total, sites), self.step_size(terms.round))

    def descend(self, state: State, gradient: np.ndarray, step: float) -> State:
        """One step of SGD with momentum, in plain float32 so that every site gets the same bits."""
        momentum = np.float32(self.plan.settings.training.momentum)
        velocity = momentum * state.velocity + gradient if len(state.velocity) else gradient
        return replace(state, weights=state.weights - np.float32(step) * velocity, velocity=velocity)

    def step_size(self, round_: int) -> float:
        """It falls linearly to zero, which averages the late noise away."""
        settings = self.plan.settings
        rate = settings.training.learning_rate
        if rate is None:
            allowed = self.plan.task.steps_per_case * sum(site.size for site in self._founders)
            gain = min(_LARGEST_STEP, 2 * allowed / settings.rounds)
            if noise := self._noise_in_mean():
                gain = min(gain, _NOISE_ALLOWANCE / (noise * math.sqrt(settings.rounds / 3)))
            rate = gain * (1 - settings.training.momentum)
        return rate * (1 - (round_ - 1) / settings.rounds) / self.sample_rate(self._founders[0])

    def noised_steps(self) -> tuple[list[float], float] | None:
        noise, rounds = self._noise_in_mean(), range(1, self.plan.settings.rounds + 1)
        # A step size is for a sum divided by all the images, sampled or not.
        rate = self.sample_rate(self._founders[0])
        return None if noise is None else ([self.step_size(round_) for round_ in rounds], noise * rate)

    def _noise_in_mean(self) -> float | None:
        mechanism = self.mechanism(self._founders[0], 1)
        if mechanism is None:
            return None
        sites = self._founders[: self.plan.settings.training.sites_per_round]
        images = mechanism.sample_rate * len(sites) * self._usual_size
        return mechanism.noise_multiplier * mechanism.clip * placement_of(self.plan).growth(sites) / images

    def cost(self, member: Member, model: Classifier) -> RoundCost:
        carried = 2 * model.parameter_count + model.input_shape[0] * model.settings.centre
        return RoundCost(steps=1, images=self.sample_rate(member) * member.size, carried=carried)

    def rehearse_step(self, model: Classifier, examples: Examples, mechanism: Mechanism | None) -> None:
        from fedward_core.training import local

        clip = mechanism.clip if mechanism else None
        local.gradient_sum(model, examples, None, clip=clip, augment=self.plan.settings.training.augment)

    @cached_property
    def _founders(self) -> tuple[Member, ...]:
        return self.plan.founding_trainers(self.group)

    @property
    def _usual_size(self) -> float:
        return sum(site.size for site in self._founders) / len(self._founders)
