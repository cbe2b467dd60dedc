"""The type that decides who adds the noise to a sum over sites."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar

from fedward_core.dp.mechanism import Mechanism
from fedward_core.plan import Member, Plan
from fedward_core.settings import StudySettings


@dataclass(frozen=True)
class LateNoise:
    """Noise that is added only after a site has rounded its values to integers.

    Until the sum is complete, those values lack all or part of their noise.
    """

    mechanism: Mechanism
    shares: Mapping[str, float] = field(default_factory=dict)
    """The part of the variance that each site adds, at most 1. If there are none, the coordinator adds it all."""

    @property
    def by_coordinator(self) -> bool:
        return not self.shares


@dataclass(frozen=True)
class NoisePlacement(ABC):
    """`late_noise` is the one decision. Where it gives None, the site adds the whole noise before it encodes."""

    plan: Plan

    trusts_coordinator: ClassVar[bool] = False
    """Whether the guarantee rests on the coordinator adding noise and forgetting it."""
    shares_noise: ClassVar[bool] = False
    """Whether sites add parts of one noise, so that only sums over sites can be released."""

    @classmethod
    def objection_to(cls, settings: StudySettings) -> str | None:
        """Why these settings rule the placement out, with the remedy."""
        return None

    def objection(self) -> str | None:
        """Why the plan's settings or members rule the placement out, with the remedy."""
        return self.objection_to(self.plan.settings)

    @property
    @abstractmethod
    def against(self) -> str:
        """Whom the plan's ε holds against, to follow the words "It holds against"."""

    @abstractmethod
    def if_all_collude(self, mechanism: Mechanism) -> Mechanism | None:
        """What is left of `mechanism` when the coordinator and every other hospital collude. None is nothing."""

    @abstractmethod
    def growth(self, sites: Sequence[Member]) -> float:
        """The deviation of the noise in a sum over `sites`, in units of one mechanism's."""

    @abstractmethod
    def late_noise(
        self, mechanism: Mechanism, sites: Sequence[Member], unconfirmed: Collection[str] = ()
    ) -> LateNoise | None:
        """The noise for a sum over `sites`. The caller counts the `unconfirmed` hospitals as colluders."""
