"""A study as one party's folder shows it: the coordinator's, a site's, or a simulation's, which holds them all."""

from pathlib import Path

from fedward.views.base import StudyView, is_named
from fedward.views.coordinator import CoordinatorView
from fedward.views.simulation import SimulationView
from fedward.views.site import SiteView
from fedward_core.errors import StudyError
from fedward_core.folders import RunFolder, SimulationFolder


def open_view(folder: Path, *, site: str | None = None, study: str | None = None) -> StudyView:
    """The view that `folder` gives. This is the one place that tells the three kinds apart."""
    if SiteView.is_at(folder):
        return SiteView(folder, site=site, study=study)
    if not RunFolder(folder).exists():
        raise StudyError(f"{folder} is neither a run nor a site's home. Name the `out` folder of a study.")
    view = SimulationView(folder, site=site) if SimulationFolder.is_at(folder) else CoordinatorView(folder)
    if study and not is_named(view.plan, study):
        raise StudyError(
            f'{folder} is a run of "{view.plan.settings.name}", not of "{study}". Leave out --study.'
        )
    if site:
        view.plan.member(site)  # Refuses a name that the plan lacks.
    return view
