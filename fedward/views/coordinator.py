"""A study as its coordinator sees it: the ledger and noised results, but no model and no image."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from clients.home import Home
from fedward.views.base import Ending, StudyView
from fedward.views.site import SiteView
from fedward_core.errors import StudyError
from fedward_core.events import Event, EventLog
from fedward_core.folders import RunFolder
from fedward_core.guarantee import Guarantee
from fedward_core.plan import Plan
from fedward_core.released import Released
from fedward_core.summary import Summary

if TYPE_CHECKING:
    from clients.global_model import FinishedModel
    from clients.site import Site
    from contracts.audit import Audit
    from contracts.history import Version


class CoordinatorView(StudyView):
    """A run's folder."""

    owner = "coordinator"
    has_ledger = True

    @cached_property
    def plan(self) -> Plan:
        return RunFolder(self.folder).plan()

    @property
    def home(self) -> Home:
        raise StudyError(
            f"{self.folder} is the coordinator's, and holds no key to a model. Name a site's home."
        )

    @property
    def site_folders(self) -> dict[str, Path]:
        return {}

    @property
    def hospitals(self) -> dict[str, list[str]]:
        sites: dict[str, list[str]] = {}
        for member in self.plan.members:
            sites.setdefault(member.hospital, []).append(member.name)
        return sites

    def summary(self) -> Summary:
        return Summary.load(self.folder)

    def ending(self) -> Ending:
        summary = self.summary()
        privacy = summary.privacy
        return Ending(
            finished=summary.status == "completed",
            error=summary.error,
            guarantee=Guarantee.of(self.plan, epsilon=privacy.epsilon, unit_source=privacy.unit_source),
            models=summary.models,
            weights=summary.ensemble.weights if summary.ensemble else {},
            generated=summary.generated_data,
        )

    def released(self) -> Released:
        return Released.load(self.folder)

    def events(self) -> list[Event]:
        return EventLog(self.folder).read()

    def epsilon_by_round(self) -> dict[int, float]:
        events = self.events() if self.plan.settings.privacy.enabled else []
        return {e.round: e.epsilon for e in events if e.round is not None and e.epsilon is not None}

    def versions(self) -> list[Version]:
        from contracts.history import History

        history = History.load(self.folder)
        return [version for group in self.plan.groups for version in history.versions(group)]

    def audit(self, *, rpc: str | None = None, homes: Sequence[Path] = ()) -> Audit:
        if rpc and not rpc.startswith(("http://", "https://")):
            raise StudyError(
                f'--rpc is "{rpc}". Give a node\'s address, which starts with http:// or https://.'
            )
        from clients.site import anchor_in
        from contracts.audit import audit

        anchors = [anchor_in(folder) for folder in self._remembering_folders()]
        for home in homes:
            if not SiteView.is_at(home):
                raise StudyError(f"{home} is not a site's home. Give --home the folder that holds site.yaml.")
            anchors.append(anchor_in(Home(home).study_folder(self.plan.study_id)))
            if anchors[-1] is None:
                raise StudyError(
                    f"{home} remembers no block of this study. Either it took no part, or the plan was altered."
                )
        return audit(self.folder, rpc=rpc, anchors=[anchor for anchor in anchors if anchor])

    def model(self, round: int | None = None, *, store: Path | None = None) -> tuple[str, FinishedModel]:
        from clients.versions import open_version

        return open_version(self.home, store or self.folder, round)

    def connected(self) -> AbstractContextManager[Site]:
        return nullcontext(self.site())

    def _remembering_folders(self) -> list[Path]:
        """The sites' study folders inside this one, whose remembered blocks every audit checks."""
        return []
