"""The type that owns one kind of round: its mechanism, what a site computes, the encoding, the step and the cost.

The coordinator uses these types too, so they import PyTorch only inside the methods that a site calls.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from fedward_core.dp.mechanism import Mechanism
from fedward_core.encoding import Encoding, weight_of
from fedward_core.plan import Member, Plan
from fedward_core.rounds.state import State
from fedward_core.settings import StudySettings
from fedward_core.versions import RoundTerms

if TYPE_CHECKING:
    from fedward_core.models.classifier import Classifier
    from fedward_core.training.inputs import Examples

UNLIKELY = 9.0
"""Standard deviations. Chance takes an honest sum this far past its usual size less than once in 10^17."""


@dataclass(frozen=True)
class Trainer:
    """All that a site trains with."""

    member: Member
    model: Classifier
    examples: Examples
    start: State
    """The group's state before any round."""


@dataclass(frozen=True)
class RoundCost:
    """One site's work in one round, for the dry run."""

    steps: int
    images: float
    carried: int
    """How many float32 values of the state travel beside the sum."""


@dataclass(frozen=True)
class RoundKind(ABC):
    plan: Plan
    group: str

    is_long: ClassVar[bool]
    """Whether sites should say that they are ready before a masked round's members are fixed."""

    @abstractmethod
    def mechanism(self, member: Member, round_: int) -> Mechanism | None:
        """What the round releases about `member`'s training patients. None if patient privacy is off."""

    @abstractmethod
    def contribute(self, trainer: Trainer, state: State, round_: int) -> np.ndarray:
        """The site's values for the sum. They may leave only after `with_own_noise` and the encoding."""

    @abstractmethod
    def with_own_noise(self, values: np.ndarray, member: Member, terms: RoundTerms) -> np.ndarray:
        """`values` with all the noise that the encoding does not add later."""

    @abstractmethod
    def encoding(
        self, terms: RoundTerms, length: int, *, statistics: int = 0, unconfirmed: Collection[str] = ()
    ) -> Encoding:
        """How `length` integers hold the values. A site counts the `unconfirmed` hospitals as colluders."""

    @abstractmethod
    def values_of(self, model: Classifier) -> int:
        """How many values a site contributes."""

    def require_in_range(self, values: np.ndarray, trainer: Trainer, weight: int) -> None:
        """Raise RangeError early for values that already have all their noise, and cannot be encoded."""
        return

    def statistics_of(self, model: Classifier) -> int:
        """How many of the values, at the end, are BatchNorm statistics."""
        return 0

    @abstractmethod
    def carried(self, state: State) -> State:
        """The part of the round's starting state that `step` needs. It travels with the sum."""

    @abstractmethod
    def largest_norm(self, terms: RoundTerms, sites: Sequence[Member], length: int) -> float:
        """The L2 norm that no sum from honest `sites` exceeds."""

    @abstractmethod
    def step(
        self, total: np.ndarray, terms: RoundTerms, sites: Sequence[Member], *, carried: State, start: State
    ) -> State:
        """The state after the round, from the sum over `sites`. `start` is the state before any round."""

    def _mean(self, total: np.ndarray, sites: Sequence[Member]) -> np.ndarray:
        """Dividing by those who answered keeps the average right when some did not."""
        weight = math.fsum(weight_of(self.plan, site) for site in sites)
        return np.divide(total, weight, out=np.empty(len(total), np.float32))


class TrainingRound(RoundKind):
    """A kind of round that `training.exchange` can name."""

    releases_one_sum: ClassVar[bool]
    """Whether all that the round releases is one sum over patients, so that others can add part of its noise."""
    updates_statistics: ClassVar[bool]
    """Whether BatchNorm statistics can be learned, when no privacy forbids it."""

    @classmethod
    @abstractmethod
    def objection_to(cls, settings: StudySettings) -> str | None:
        """Why these settings do not fit this kind of round, with the remedy."""

    @abstractmethod
    def sample_rate(self, member: Member) -> float:
        """The chance that a patient is in a step. It follows from declared sizes alone."""

    @abstractmethod
    def cost(self, member: Member, model: Classifier) -> RoundCost: ...

    @abstractmethod
    def rehearse_step(self, model: Classifier, examples: Examples, mechanism: Mechanism | None) -> None:
        """The work of one step on all of `examples`, for timing. The model stays as good as unchanged."""

    def noised_steps(self) -> tuple[list[float], float] | None:
        """If each round is one step on a noised mean gradient: all step sizes, and that noise's deviation."""
        return None

    def _seed(self, member: Member, round_: int) -> int | None:
        """Without patient privacy, nothing about training need be secret, so it can be repeated exactly."""
        settings = self.plan.settings
        if settings.privacy.enabled:
            return None
        words = [settings.seed, self.plan.members.index(member), round_]
        return int(np.random.SeedSequence(words).generate_state(1)[0])
