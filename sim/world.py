"""Making the world of a simulated study: its plan, the sites' homes and the coordinator's keys."""

import secrets
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from clients import approval
from clients.home import Home, SiteSettings
from clients.policy import Policy
from fedward_core.data.sources import read_catalogue
from fedward_core.errors import StudyError
from fedward_core.events import EventLog
from fedward_core.identity import Identity
from fedward_core.plan import Plan
from sim.partition import Share, partition
from sim.settings import SimulationSettings

COORDINATOR_KEYS = "coordinator-identity.json"


def home_of(run: Path, plan: Plan, site: str) -> Home:
    """Homes are numbered, as a site's name is the user's text and may hold anything."""
    return Home((run / "sites" / str(plan.members.index(plan.member(site)) + 1)).resolve())


def claim_folder(settings: SimulationSettings) -> Path:
    """Where the run will go. Nothing is made yet."""
    if settings.out is None:
        return Path("runs", f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}").absolute()
    run = Path(settings.out)
    if run.exists() and (not run.is_dir() or any(run.iterdir())):
        raise StudyError(f"{run} exists, and a run is never overwritten. Choose another out.")
    return run


def create(settings: SimulationSettings) -> Path:
    """Make the run's folder, or refuse the study and leave nothing behind."""
    from fedward_core.feasibility import (
        check_plan,
    )  # Brings PyTorch, which a refused data set need not wait for.
    from sim.inheritance import inherit

    with _new_folder(claim_folder(settings)) as run:
        catalogue = read_catalogue(
            settings.data, classes=settings.classes, scratch=run / "sites", seed=settings.seed
        )
        dealt = partition(catalogue, settings.partition, settings.seed)
        homes = [
            _make_home(run / "sites" / str(place + 1), share) for place, share in enumerate(dealt.shares)
        ]
        coordinator = Identity.generate()
        coordinator.save(run / COORDINATOR_KEYS)
        for home in homes:
            for file in settings.weights_file:
                home.add_weights(Path(file))
        start_from = inherit(settings.continue_from, homes) if settings.continue_from else settings.start_from
        plan = Plan.issue(
            settings.study(classes=catalogue.classes, start_from=start_from),
            coordinator,
            [
                home.card(
                    len(share.catalogue.split("train")),
                    held_out=share.catalogue.held_out,
                    unit=catalogue.unit,
                )
                for home, share in zip(homes, dealt.shares, strict=True)
            ],
        )
        check_plan(plan, homes[0].weights)
        for home, share in zip(homes, dealt.shares, strict=True):
            home.save_settings(
                home.settings.model_copy(update={"policy": Policy.allowing(plan, plan.member(share.site))})
            )
            approval.approve(home, plan, share.catalogue)
        plan.save(run / "plan.json")
        for note in dict.fromkeys((*catalogue.notes, *dealt.notes)):
            EventLog(run).note(note)
    return run


@contextmanager
def _new_folder(run: Path) -> Iterator[Path]:
    existed = run.exists()
    try:
        (run / "sites").mkdir(
            parents=True, mode=0o700
        )  # Of two runs given one folder, only one gets past this.
    except OSError as error:
        raise StudyError(f"{run} cannot be used ({error.strerror}). Choose another out.") from None
    try:
        yield run
    except BaseException:
        shutil.rmtree(run)
        if existed:
            run.mkdir()
        raise


def _make_home(folder: Path, share: Share) -> Home:
    return Home.create(folder, SiteSettings(name=share.site, hospital=share.hospital, simulated=True))
