"""The ServerApp. It conducts a study whose folder is ready, or first simulates the world for one."""

import shlex
import subprocess
import sys

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from fedward_core.events import EventLog
from fedward_core.flower.launch import conducted_folder
from fedward_core.folders import SimulationFolder
from fedward_core.progress import Progress
from fedward_core.text import printable
from strategies.conduct import conduct

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    overrides = str(context.run_config["overrides"])
    if folder := conducted_folder(overrides):
        conduct(grid, folder, EventLog(folder))
    else:
        simulate(grid, shlex.split(overrides))


def simulate(grid: Grid, overrides: list[str]) -> None:
    """What `fedward simulate` does around Flower, done inside it for a plain `flwr run`."""
    from fl_app.config import settings_from
    from sim import outcome, services, world

    run = world.create(settings_from(overrides))
    files = SimulationFolder(run)
    for note in world.notes_of(run):
        print(printable(note))
    try:
        with services.running(run), Progress(files.plan()) as progress:
            conduct(grid, run, EventLog(run, progress))
    finally:
        if files.summary_file.exists():
            outcome.complete_summary(run)
            # The report belongs to the front door, which this layer may not import.
            command = [sys.executable, "-P", "-m", "fedward", "report", str(run)]
            report = subprocess.run(command, capture_output=True, text=True, check=False)
            print(report.stdout + report.stderr)
