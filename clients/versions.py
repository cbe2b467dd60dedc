"""Opening any final version that a run's store still keeps, with a member site's keys and no chain running."""

from pathlib import Path

from clients import verification
from clients.global_model import FinishedModel
from clients.home import Home
from clients.site import Site
from contracts.history import History
from fedward_core.errors import StudyError
from fedward_core.store import Store
from fedward_core.versions import Aggregate


def open_version(home: Home, run: Path, round_: int | None = None) -> tuple[str, FinishedModel]:
    """The id and the model of the site's group after `round_`, by default the last final one."""
    history = History.load(run)
    site = Site(home, home.approved_plan(history.plan.study_id))
    if round_ is None and (brought := site.plan.settings.ensemble.brought.get(site.group)):
        return brought, FinishedModel.load(home.folder, brought)
    usable = {v.round: v for v in history.versions(site.group) if v.final and not v.pruned and v.round > 0}
    version = usable.get(max(usable, default=0) if round_ is None else round_)
    if version is None:
        raise StudyError(
            f'"{site.group}" has no final, kept version{"" if round_ is None else f" of round {round_}"}. '
            f"Those it has: {list(usable) or 'none'}. See `fedward versions`."
        )
    aggregate = Aggregate.from_bytes(Store(run / "store").get(version.digest))
    return version.digest, verification.finished(site, verification.decrypt(site, aggregate))
