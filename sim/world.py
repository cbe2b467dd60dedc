"""Making the world of a simulated study: its plan, the sites' homes and the coordinator's keys."""

import json
import secrets
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from clients import approval
from clients.home import Home, SiteSettings
from clients.inspections import Inspector
from clients.policy import Policy
from fedward_core.data.in_memory import GivenData
from fedward_core.data.problems import refuse
from fedward_core.data.sources import read_catalogue
from fedward_core.data.spelling import some
from fedward_core.errors import PlanError, StudyError
from fedward_core.files import write_atomically
from fedward_core.folders import SimulationFolder
from fedward_core.identity import Identity
from fedward_core.plan import Plan
from sim.partition import Share, partition
from sim.settings import SimulationSettings


def claim_folder(settings: SimulationSettings) -> Path:
    """Where the run will go. Nothing is made yet."""
    if settings.out is None:
        return Path("runs", f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}").absolute()
    run = Path(settings.out)
    if run.exists() and (not run.is_dir() or any(run.iterdir())):
        raise StudyError(f"{run} exists, and a run is never overwritten. Choose another out.")
    return run


def create(settings: SimulationSettings, given: GivenData | None = None) -> Path:
    """Make the run's folder, or refuse the study and leave nothing behind. `given` replaces the named data."""
    # These bring PyTorch, which a wrong folder need not wait for.
    from fedward_core.feasibility import check_plan
    from fedward_core.models.pinning import pin_models
    from sim.inheritance import inherit

    with _new_folder(claim_folder(settings)) as run:
        files = SimulationFolder(run)
        catalogue = read_catalogue(
            settings.data,
            classes=settings.classes,
            task=settings.chosen_task,
            input=settings.model.chosen_input,
            given=given,
            scratch=files.sites,
            seed=settings.seed,
        )
        dealt = partition(catalogue, settings.partition, settings.seed)
        unlabelled = _unlabelled_at(dealt.shares, settings, catalogue.task)
        homes = [_make_home(files.home(place), share) for place, share in enumerate(dealt.shares)]
        coordinator = Identity.generate()
        coordinator.save(files.coordinator_identity)
        for home in homes:
            for file in settings.weights_file:
                home.add_weights(Path(file))
        start_from = inherit(settings.continue_from, homes) if settings.continue_from else settings.start_from
        plan = Plan.issue(
            settings.study(classes=catalogue.classes, task=catalogue.task, start_from=start_from).for_input(
                catalogue.input
            ),
            coordinator,
            [
                home.card(
                    len(share.catalogue.split("train")),
                    held_out=share.catalogue.held_out,
                    unit=catalogue.unit,
                ).model_copy(update={"unlabelled": unlabelled[share.site]})
                for home, share in zip(homes, dealt.shares, strict=True)
            ],
            simulated=True,
        )
        plan = pin_models(plan, homes[0].weights)
        check_plan(plan, homes[0].weights)
        if not catalogue.generated:  # No site would notice a copy that was dealt to another.
            refuse(
                Inspector(plan.model_of(plan.groups[0]), homes[0].cache).inspect_catalogue(catalogue).problems
            )
        for home, share in zip(homes, dealt.shares, strict=True):
            home.save_settings(
                home.settings.model_copy(update={"policy": Policy.allowing(plan, plan.member(share.site))})
            )
            approval.approve(home, plan, share.catalogue.without(unlabelled[share.site]))
        write_atomically(files.notes_file, json.dumps(list(dict.fromkeys((*catalogue.notes, *dealt.notes)))))
        plan.save(files.plan_file)
    return run


def notes_of(run: Path) -> list[str]:
    """What was noticed about the data when the run was made."""
    path = SimulationFolder(run).notes_file
    return json.loads(path.read_bytes()) if path.exists() else []


@contextmanager
def _new_folder(run: Path) -> Iterator[Path]:
    existed = run.exists()
    try:  # Of two runs given one folder, only one gets past this.
        SimulationFolder(run).sites.mkdir(parents=True, mode=0o700)
    except OSError as error:
        raise StudyError(f"{run} cannot be used ({error.strerror}). Choose another out.") from None
    try:
        yield run
    except BaseException:
        shutil.rmtree(run)
        if existed:
            run.mkdir()
        raise


def _unlabelled_at(
    shares: Sequence[Share], settings: SimulationSettings, task: str
) -> dict[str, tuple[str, ...]]:
    """The findings that each site declares that it does not label."""
    declared = settings.unlabelled
    if strange := declared.keys() - {name for share in shares for name in (share.site, share.hospital)}:
        sites = some(share.site for share in shares)
        raise PlanError(
            f"unlabelled names {some(sorted(strange))}, which is no site or hospital. Choose from {sites}."
        )
    if declared and task != "multilabel":
        raise PlanError("unlabelled is for several findings. Set task=multilabel, or remove it.")
    everywhere = settings.data.unlabelled
    return {
        share.site: tuple(
            sorted({*everywhere, *declared.get(share.site, ()), *declared.get(share.hospital, ())})
        )
        for share in shares
    }


def _make_home(folder: Path, share: Share) -> Home:
    return Home.create(folder, SiteSettings(name=share.site, hospital=share.hospital, simulated=True))
