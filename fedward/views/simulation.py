"""A simulated study: the coordinator's folder with every site's home inside it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from clients.home import Home
from fedward.views.coordinator import CoordinatorView
from fedward_core.folders import SimulationFolder

if TYPE_CHECKING:
    from clients.site import Site


class SimulationView(CoordinatorView):
    """It acts as `site`, or as the first member if none is named."""

    owner = "simulation"

    def __init__(self, folder: Path, *, site: str | None = None) -> None:
        super().__init__(folder)
        self._site = site
        self._files = SimulationFolder(folder)

    @property
    def home(self) -> Home:
        place = self.plan.members.index(self.plan.member(self._site)) if self._site else 0
        return Home(self._files.home(place))

    @property
    def site_folders(self) -> dict[str, Path]:
        return {
            member.name: Home(self._files.home(place)).study_folder(self.plan.study_id)
            for place, member in enumerate(self.plan.members)
        }

    @contextmanager
    def connected(self) -> Iterator[Site]:
        from sim import services

        with services.running(self.folder):
            yield self.site()

    def _remembering_folders(self) -> list[Path]:
        # Not by the study's id, which an altered plan would change.
        return sorted(self._files.sites.glob("*/studies/*/"))
