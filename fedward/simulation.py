"""Running a simulated study from start to report."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from fedward.given import separate
from fedward.run import Run
from fedward_core import bars, state
from fedward_core.data.in_memory import GivenData
from fedward_core.errors import StudyError
from fedward_core.events import Event
from fedward_core.flower import launch
from fedward_core.folders import SimulationFolder
from fedward_core.inputs import input_for
from fedward_core.plan import Plan
from fedward_core.progress import Progress
from fl_app import engines
from fl_app.config import settings_from
from sim import outcome, world
from sim.engines import choose_engine
from sim.settings import EngineChoice, SimulationSettings


def simulate(study: str = "demo", *overrides: str, quiet: bool = False, **settings: object) -> Run:
    """Run a study, as `fedward simulate` does. Settings are keywords, nested dicts or `KEY=VALUE` words.

    `data` may also be a DataFrame or arrays, and `model` a function that makes an `nn.Module`: see docs/tasks.md.
    """
    plain, given = separate(settings)
    return run_simulation(settings_from([f"study={study}", *overrides], plain), given=given, quiet=quiet)


def run_simulation(
    settings: SimulationSettings, *, given: GivenData | None = None, quiet: bool = False
) -> Run:
    """Run one study and write its report. One that fails raises StudyError with the cause, and keeps its folder."""
    world.claim_folder(settings)
    with ExitStack() as stack:
        stack.enter_context(bars.hidden(quiet))
        # Flower's SuperLink starts up while the plan is checked.
        link = stack.enter_context(_superlink()) if settings.engine == "flower" else None
        return _finish(world.create(settings, given), settings.engine, link, quiet=quiet)


def resume(run: Path | str, *, engine: EngineChoice = "auto", quiet: bool = False) -> Run:
    """Finish a simulation that was killed or failed. Sites repeat their saved answers, so it costs no further ε."""
    folder = Path(run).absolute()
    if not (SimulationFolder.is_at(folder) and SimulationFolder(folder).exists()):
        raise StudyError(
            f"{run} holds no simulation that has begun. Name the `out` folder of one, or start anew."
        )
    with bars.hidden(quiet):
        return _finish(folder, engine, None, quiet=quiet)


def _finish(run: Path, engine: EngineChoice, link: launch.SuperLink | None, *, quiet: bool) -> Run:
    with _sole_use(run):
        if state.StudyState.load(run).status != "completed":
            state.resume(run)
            _conduct(run, engine, link, quiet=quiet)
        summary = outcome.complete_summary(run)
    if summary.status == "failed":
        raise StudyError(f"The study in {run} failed. {summary.error}")
    finished = Run(run)
    finished.report()
    return finished


def _conduct(run: Path, engine: EngineChoice, link: launch.SuperLink | None, *, quiet: bool) -> None:
    files = SimulationFolder(run)
    plan = files.plan()
    files.summary_file.unlink(missing_ok=True)
    with ExitStack() as stack:
        listener: engines.Listener = (lambda event: None) if quiet else stack.enter_context(Progress(plan))
        for text in (_headline(plan, run), *world.notes_of(run)):
            listener(Event(kind="note", text=text))
        try:
            if (choose_engine(plan) if engine == "auto" else engine) == "process":
                engines.run_in_process(run, listener)
            else:
                engines.run_on_flower(run, listener, link or stack.enter_context(_superlink()))
        except BaseException as error:
            outcome.record_interruption(run, str(error) or "The study was interrupted.")
            raise
    if not files.summary_file.exists():
        outcome.record_interruption(run, state.StudyState.load(run).reason or "The study was interrupted.")


def _superlink() -> AbstractContextManager[launch.SuperLink]:
    return launch.superlink(["--insecure", "--simulation"])


@contextmanager
def _sole_use(run: Path) -> Iterator[None]:
    try:
        lock = FileLock(SimulationFolder(run).lock_file).acquire(timeout=0)
    except Timeout:
        raise StudyError(
            f"The simulation in {run} is still running. Let it finish, or stop it first."
        ) from None
    with lock:
        yield


def _headline(plan: Plan, run: Path) -> str:
    settings, noun = plan.settings, input_for(plan.settings.model).noun
    return (
        f'Study "{settings.name}": {settings.kind}, {len(plan.hospitals)} hospitals, {len(plan.members)} sites, '
        f"{sum(member.size for member in plan.members):,} training {noun}s, in {run}"
    )
