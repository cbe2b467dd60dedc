"""Commands for before and during a study: check the data, and simulate."""

from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from fedward.commands import Commands, command, family
from fedward_core.errors import PlanError

if TYPE_CHECKING:
    from fedward.run import Run


def add_commands(commands: Commands) -> None:
    parser = command(commands, "simulate", simulate)
    parser.add_argument(
        "overrides",
        nargs="*",
        metavar="KEY=VALUE",
        help="study=demo|joint|survey|heads|ensemble|fedvitbloc, config=FILE, data.path=PATH, out=FOLDER, "
        "rounds=N, privacy.epsilon=E and more: see docs/configuration.md",
    )
    parser.add_argument("--dry-run", action="store_true", help="only estimate time, traffic, disk and ε")
    parser.add_argument(
        "--resume",
        metavar="RUN",
        type=Path,
        help="finish a simulation that was killed or failed, at no further ε",
    )

    parser = command(
        family(commands, "data", "Work with a site's images, on this machine."), "check", check_data
    )
    parser.add_argument("path", metavar="PATH", help="a table, a folder of class folders, or an .npz")
    parser.add_argument(
        "overrides", nargs="*", metavar="KEY=VALUE", help="data.*, classes, task: see docs/data.md"
    )
    parser.add_argument(
        "--sheet", type=Path, default=Path("contact-sheet.png"), help="where the contact sheet goes"
    )
    parser.add_argument(
        "--json", action="store_true", help="print the counts, notes and every problem as JSON"
    )


def simulate(arguments: Namespace) -> None:
    """Run a whole study on this machine.

    Values with commas, such as seed=0,1,2, run a sweep into numbered folders under `out`.
    It ends in one table of validation scores.
    """
    from fedward.simulation import resume, run_simulation
    from fl_app.config import sweep_from
    from sim.world import claim_folder

    sweep = sweep_from(arguments.overrides)
    if arguments.resume:
        if arguments.dry_run or any(not word.startswith("engine=") for word in arguments.overrides):
            raise PlanError("--resume goes on with the run's own plan. Give no setting but `engine`.")
        _print_ending(resume(arguments.resume, engine=sweep[0].engine))
        return
    if arguments.dry_run:
        from fedward.estimate import print_estimate

        for settings in sweep:
            print_estimate(settings)
        return
    # So that no run is refused its folder after the earlier ones have been waited for.
    for settings in sweep:
        claim_folder(settings)
    runs = [run_simulation(settings) for settings in sweep]
    if len(runs) == 1:
        _print_ending(runs[0])
    else:
        from fedward.sweep import print_sweep

        print_sweep(sweep, runs)


def _print_ending(run: Run) -> None:
    from fedward.report.terminal import print_results
    from fedward_core.folders import RunFolder

    print_results(run.view)
    print(f"Report: {RunFolder(run.folder).report_file}")


def check_data(arguments: Namespace) -> int:
    """List every problem in a data set by row, with class counts and a contact sheet."""
    from fedward.data_check import check
    from fl_app.config import settings_from

    settings = settings_from([*arguments.overrides, f"data.path={arguments.path}"])
    return check(
        settings.data,
        classes=settings.classes,
        task=settings.chosen_task,
        model=settings.model,
        sheet=arguments.sheet,
        as_json=arguments.json,
    )
