"""Running a simulated study from start to report."""

from collections.abc import Callable
from pathlib import Path

from fedward.run import Run
from fedward_core.errors import StudyError
from fedward_core.events import Event
from fedward_core.flower import launch
from fedward_core.plan import Plan
from fedward_core.progress import Progress
from fl_app.config import settings_from
from sim import flower, outcome, services, world
from sim.settings import SimulationSettings


def simulate(study: str = "demo", *overrides: str, quiet: bool = False, **settings: object) -> Run:
    """Run a study, as `fedward simulate` does. Settings are keywords, nested dicts or `KEY=VALUE` words."""
    return run_simulation(settings_from([f"study={study}", *overrides], settings), quiet=quiet)


def run_simulation(settings: SimulationSettings, *, quiet: bool = False) -> Run:
    """A study that fails raises StudyError with the cause, and keeps its folder."""
    world.claim_folder(settings)
    with launch.superlink(["--insecure", "--simulation"]) as link:  # It starts up while the plan is checked.
        run = world.create(settings)
        plan = Plan.load(run / "plan.json")
        listener: Callable[[Event], None] = (lambda event: None) if quiet else Progress(plan)
        listener(Event(kind="note", text=_headline(plan, run)))
        try:
            with services.running(run):
                last = link.run(run, listener, flower.simulation_flags(len(plan.members)))
        except BaseException as error:
            outcome.record_interruption(run, str(error) or "The study was interrupted.")
            raise
    if not (run / "summary.json").exists():
        outcome.record_interruption(run, last.text)
    summary = outcome.complete_summary(run)
    if summary.status == "failed":
        raise StudyError(f"The study in {run} failed. {summary.error}")
    finished = Run(run)
    finished.report()
    return finished


def _headline(plan: Plan, run: Path) -> str:
    settings = plan.settings
    return (
        f'Study "{settings.name}": {settings.kind}, {len(plan.hospitals)} hospitals, {len(plan.members)} sites, '
        f"{sum(member.size for member in plan.members):,} training images, in {run}"
    )
