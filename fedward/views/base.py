"""What the report, predictions and export may ask of a study's folder, whoever owns it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from clients.home import Home
from clients.results import CurvePoint, load_curve
from fedward_core.events import Event
from fedward_core.guarantee import Guarantee
from fedward_core.inputs import input_for
from fedward_core.plan import Plan
from fedward_core.released import Released
from fedward_core.summary import Summary

if TYPE_CHECKING:
    from clients.global_model import FinishedModel
    from clients.site import Site
    from contracts.audit import Audit
    from contracts.history import Version


@dataclass(frozen=True)
class Ending:
    """How the study ended, as far as the folder's owner knows."""

    finished: bool
    error: str | None
    guarantee: Guarantee
    """With the ε that was spent."""
    models: dict[str, str]
    """Each group's finished model, by its id."""
    weights: dict[str, float]
    """An ensemble's weights by hospital. Empty for a joint study."""
    generated: bool
    """Whether the images were generated."""


def is_named(plan: Plan, study: str) -> bool:
    """Whether `study` is the plan's name, or the start of its id."""
    return plan.settings.name == study or plan.study_id.startswith(study)


class StudyView(ABC):
    """One study, seen from one folder."""

    owner: ClassVar[str]
    """Whose folder it is, for the report's wording."""
    has_ledger: ClassVar[bool]
    """Whether the folder holds the ledger's records and the summary. Without them it cannot be audited."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @property
    @abstractmethod
    def plan(self) -> Plan:
        """The study's settings and members."""

    @property
    @abstractmethod
    def home(self) -> Home:
        """The home of the site to act as."""

    @property
    @abstractmethod
    def site_folders(self) -> dict[str, Path]:
        """Where each site keeps its exact results, for the sites whose files are in this folder."""

    @property
    @abstractmethod
    def hospitals(self) -> dict[str, list[str]]:
        """The sites that this folder has results of, under the names by which the report groups them."""

    @abstractmethod
    def summary(self) -> Summary:
        """`summary.json`."""

    @abstractmethod
    def ending(self) -> Ending:
        """How the study ended."""

    @abstractmethod
    def released(self) -> Released:
        """The noised test counts, if this folder has them."""

    @abstractmethod
    def events(self) -> list[Event]:
        """The coordinator's log, if this folder has it."""

    @abstractmethod
    def epsilon_by_round(self) -> dict[int, float]:
        """The ε spent by the end of each round. Empty if privacy is off."""

    @abstractmethod
    def versions(self) -> list[Version]:
        """Every group's model versions, with their lineage and attestations."""

    @abstractmethod
    def audit(self, *, rpc: str | None = None, homes: Sequence[Path] = ()) -> Audit:
        """Check the run against its ledger, and the ledger against the blocks that `homes` remember."""

    @abstractmethod
    def model(self, round: int | None = None, *, store: Path | None = None) -> tuple[str, FinishedModel]:
        """The id and the model of the site's group: the finished one, or the final version of `round`.

        A home keeps only the finished one. For another, `store` names a copy of the coordinator's run folder.
        """

    @abstractmethod
    def connected(self) -> AbstractContextManager[Site]:
        """The site, able to reach the ledger and the other hospitals for the length of the block."""

    @property
    def noun(self) -> str:
        """What gets one label in this study: an image, a case or a volume."""
        return input_for(self.plan.settings.model).noun

    def site(self) -> Site:
        """The site to act as, for work that needs nobody else."""
        from clients.site import Site

        return Site(self.home, self.plan)

    def curves(self) -> dict[str, list[CurvePoint]]:
        """Each site's validation accuracy and loss by round. They are exact, so outside the guarantee."""
        return {site: curve for site, folder in self.site_folders.items() if (curve := load_curve(folder))}
