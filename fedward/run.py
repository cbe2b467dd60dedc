"""A study's folder, as its users read and use it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from clients.home import Home
from clients.results import CurvePoint, load_curve
from fedward_core.errors import StudyError
from fedward_core.events import Event, EventLog
from fedward_core.plan import Plan
from fedward_core.summary import Summary

if TYPE_CHECKING:
    from clients.global_model import FinishedModel
    from clients.site import Site
    from contracts.audit import Audit
    from contracts.history import Version
    from fedward.predictions import Predictions
    from fedward.report.comparison import Comparison


@dataclass(frozen=True, init=False)
class Run:
    """A simulation's or a coordinator's run folder, or a site's home.

    `site` says which site of a simulation to act as (the first by default), and `study` which of a home's
    studies to use (by name or the start of its id; by default the last approved that is no rehearsal).
    """

    folder: Path
    site: str | None
    study: str | None

    def __init__(self, folder: Path | str, *, site: str | None = None, study: str | None = None) -> None:
        vars(self).update(folder=Path(folder).absolute(), site=site, study=study)
        if not (self.is_home or (self.folder / "plan.json").is_file()):
            raise StudyError(
                f"{folder} is neither a run nor a site's home. Name the `out` folder of a study."
            )

    @property
    def is_home(self) -> bool:
        return (self.folder / "site.yaml").is_file()

    @property
    def is_simulation(self) -> bool:
        return (self.folder / "sites").is_dir()

    @cached_property
    def plan(self) -> Plan:
        if not self.is_home:
            return Plan.load(self.folder / "plan.json")
        matching = [
            plan
            for plan in map(self.home.approved_plan, self.home.studies())
            if plan.study_id.startswith(self.study or "") or plan.settings.name == self.study
        ]
        if not self.study:  # A rehearsal's model has seen no real image.
            matching = [plan for plan in matching if not plan.rehearsal]
        if not matching or (self.study and len(matching) > 1):
            raise StudyError(
                f"{len(matching)} approved studies in {self.folder} match. See `fedward site status`."
            )
        return matching[-1]

    @property
    def summary(self) -> Summary:
        return Summary.load(self.folder)

    @property
    def home(self) -> Home:
        """The home of the site that this object acts as."""
        if self.is_home:
            return Home(self.folder.resolve())
        if not self.is_simulation:
            raise StudyError(
                f"{self.folder} is the coordinator's, and holds no key to a model. Name a site's home."
            )
        from sim.world import home_of

        return home_of(self.folder, self.plan, self.site or self.plan.members[0].name)

    @cached_property
    def site_folders(self) -> dict[str, Path]:
        """Where each site in reach keeps its exact results. The coordinator has none in reach."""
        from sim.world import home_of

        if self.is_home:
            return {self.home.settings.name: self.home.study_folder(self.plan.study_id)}
        sites = [member.name for member in self.plan.members if self.is_simulation]
        return {
            site: home_of(self.folder, self.plan, site).study_folder(self.plan.study_id) for site in sites
        }

    def curves(self) -> dict[str, list[CurvePoint]]:
        """Each site's validation accuracy and loss by round. They are exact, so outside the guarantee."""
        return {site: curve for site, folder in self.site_folders.items() if (curve := load_curve(folder))}

    def events(self) -> list[Event]:
        """The coordinator's log: each exchange's seconds and bytes, and the ε spent by then."""
        return EventLog(self.folder).read()

    def comparison(self, *, released: bool = False) -> dict[str, "Comparison"]:
        """By hospital, the study's model beside training alone and the majority class.

        Exact where sites' results are in reach. `released` gives what the coordinator sees instead.
        """
        from fedward.report.results import Results

        results = Results.of(self)
        if released:
            return {hospital: results.as_released(sites) for hospital, sites in results.hospitals.items()}
        return results.by_hospital()

    def predict(self, *paths: Path | str, balanced: bool = False) -> "Predictions":
        """Classify image files, or the images under folders. `balanced` favours rare classes."""
        from fedward.predictions import predict

        return predict(self, [Path(path) for path in paths], balanced=balanced)

    def audit(self, *, rpc: str | None = None, homes: Sequence[Path] = ()) -> "Audit":
        """Check the run against its ledger, and the ledger against the blocks that `homes` remember."""
        from clients.site import anchor_in
        from contracts.audit import audit

        anchors = [anchor_in(folder) for folder in sorted(self.folder.glob("sites/*/studies/*/"))]
        for home in homes:
            anchors.append(anchor_in(Home(home).study_folder(self.plan.study_id)))
            if anchors[-1] is None:
                raise StudyError(
                    f"{home} remembers no block of this study. Either it took no part, or the plan was altered."
                )
        return audit(self.folder, rpc=rpc, anchors=[anchor for anchor in anchors if anchor])

    def versions(self) -> list["Version"]:
        """Every group's model versions, with lineage and attestations."""
        from contracts.history import History

        history = History.load(self.folder)
        return [version for group in self.plan.groups for version in history.versions(group)]

    def model(self, round: int | None = None, *, store: Path | None = None) -> tuple[str, "FinishedModel"]:
        """The id and the model of the site's group: the finished one, or the final version of `round`.

        A home keeps only the finished one; for another, `store` names a copy of the coordinator's run folder.
        """
        from clients.global_model import FinishedModel
        from clients.results import Outcome
        from clients.site import Site
        from clients.versions import open_version

        if not self.is_home or store:
            return open_version(self.home, store or self.folder, round)
        site = Site(self.home, self.plan)
        if round is not None or (outcome := Outcome.load(site.folder)) is None:
            raise StudyError(
                "A home keeps only a finished study's last model. Name the run's folder with --store."
            )
        return outcome.models[site.group], FinishedModel.load(self.home.folder, outcome.models[site.group])

    def report(self, out: Path | str | None = None) -> Path:
        """Write the HTML report, by default `report.html` in the folder."""
        from fedward.report.page import write_report

        return write_report(self, Path(out) if out else self.folder / "report.html")

    def export(
        self, out: Path | str, *, round: int | None = None, store: Path | None = None, onnx: bool = False
    ) -> Path:
        """Write the site's model in a form that plain PyTorch loads."""
        from fedward.export.folder import export

        return export(self, Path(out), round=round, store=store, onnx=onnx)

    @contextmanager
    def connected(self) -> Iterator["Site"]:
        """The site, with the ledger and other hospitals in reach: a simulation's are started for the block."""
        from clients.site import Site
        from sim import services

        site = Site(self.home, self.plan)
        if self.is_home:
            yield site
        else:
            with services.running(self.folder):
                yield site
