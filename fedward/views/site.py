"""A study as one site sees it from its home: its own exact results and its model, but not the ledger."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from clients.home import Home
from clients.results import Outcome
from fedward.views.base import Ending, StudyView, is_named
from fedward_core.data.catalogue import Catalogue
from fedward_core.errors import StudyError
from fedward_core.events import Event
from fedward_core.folders import StudyFolder
from fedward_core.guarantee import Guarantee
from fedward_core.logs import newest_first
from fedward_core.plan import Plan
from fedward_core.released import Released

if TYPE_CHECKING:
    from clients.global_model import FinishedModel
    from clients.site import Site


class SiteView(StudyView):
    """`study` is a study's name or the start of its id. By default it is the last one approved."""

    owner = "site"
    has_ledger = False

    def __init__(self, folder: Path, *, site: str | None = None, study: str | None = None) -> None:
        super().__init__(folder)
        self._study = study
        if site and site != (name := self.home.settings.name):
            raise StudyError(f'{folder} is the home of "{name}", not of "{site}". Leave out --site.')

    @staticmethod
    def is_at(folder: Path) -> bool:
        """Whether `folder` is a site's home."""
        return (folder / "site.yaml").is_file()

    @cached_property
    def plan(self) -> Plan:
        plans = [self.home.approved_plan(study) for study in self.home.studies()]
        if self._study:
            plans = [plan for plan in plans if is_named(plan, self._study)]
        else:  # A rehearsal's model has seen no real image.
            plans = [plan for plan in plans if not plan.rehearsal][-1:]
        if len(plans) != 1:
            raise StudyError(
                f"{len(plans)} approved studies in {self.folder} match. See `fedward site status`."
            )
        return plans[0]

    @property
    def home(self) -> Home:
        return Home(self.folder.resolve())

    @property
    def site_folders(self) -> dict[str, Path]:
        return {self.home.settings.name: self._files.path}

    @property
    def hospitals(self) -> dict[str, list[str]]:
        return {site: [site] for site in self.site_folders}

    def summary(self) -> NoReturn:
        self._refuse("summary.json")

    def ending(self) -> Ending:
        outcome, catalogue = Outcome.load(self._files.path), Catalogue.load(self._files.catalogue_file)
        spent = self.home.budget.spent().get(self.plan.study_id, (0.0, 0.0))[0]
        source = catalogue.unit_source if catalogue.unit == self.plan.unit else None
        weights = {}
        if outcome and self.plan.settings.kind == "ensemble":
            weights = dict(zip(outcome.models, outcome.weights, strict=True))
        return Ending(
            finished=outcome is not None,
            error=None,
            guarantee=Guarantee.of(self.plan, epsilon=spent, unit_source=source),
            models=outcome.models if outcome else {},
            weights=weights,
            generated=catalogue.generated,
        )

    def released(self) -> Released:
        return Released(histograms={})

    def events(self) -> list[Event]:
        return []

    def epsilon_by_round(self) -> dict[int, float]:
        releases = (
            newest_first(self.folder / "log.jsonl", "released") if self.plan.settings.privacy.enabled else []
        )
        return {
            int(line["release"].removeprefix("round ")): line["epsilon"]
            for line in reversed(list(releases))
            if line["study"] == self.plan.study_id and line["release"].startswith("round ")
        }

    def versions(self) -> NoReturn:
        self._refuse("copy of the ledger")

    def audit(self, *, rpc: str | None = None, homes: Sequence[Path] = ()) -> NoReturn:
        self._refuse("copy of the ledger")

    def model(self, round: int | None = None, *, store: Path | None = None) -> tuple[str, FinishedModel]:
        from clients.global_model import FinishedModel
        from clients.versions import open_version

        if store:
            return open_version(self.home, store, round)
        if round is not None or (outcome := Outcome.load(self._files.path)) is None:
            raise StudyError(
                "A home keeps only a finished study's last model. Name the run's folder with --store."
            )
        model_id = outcome.models[self.site().group]
        return model_id, FinishedModel.load(self.home.folder, model_id)

    def connected(self) -> AbstractContextManager[Site]:
        return nullcontext(self.site())

    @property
    def _files(self) -> StudyFolder:
        return StudyFolder(self.home.study_folder(self.plan.study_id))

    def _refuse(self, missing: str) -> NoReturn:
        raise StudyError(f"{self.folder} is a site's home, which has no {missing}. Name the run's folder.")
