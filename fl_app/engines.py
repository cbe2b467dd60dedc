"""Running the app on a simulation's folder, in this process or on Flower's engine."""

from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from clients.home import Home
from clients.open_sites import close_site
from fedward_core.bars import Bar, Work, track
from fedward_core.events import Event, EventLog
from fedward_core.flower import launch
from fedward_core.folders import RunFolder
from fedward_core.state import StudyState
from fl_app.client_app import app as client_app
from sim import engines, services
from sim.homes import homes_of
from sim.local_grid import LocalGrid
from strategies.conduct import conduct

Listener = Callable[[Event], None]


def run_in_process(run: Path, listener: Listener) -> None:
    """Conduct the study with its sites as threads. The folder's state then says how it ended."""
    homes = homes_of(run, RunFolder(run).plan())
    sites = len(homes)
    try:
        with (
            services.running(run),
            engines.side_by_side(sites) as share_cores,
            LocalGrid(
                client_app, sites=sites, at_once=engines.sites_at_once(sites), on_start=share_cores
            ) as grid,
        ):
            conduct(grid, run, EventLog(run, listener))
    except Exception:
        if StudyState.load(run).status != "failed":
            raise
    finally:
        for home in homes.values():
            close_site(home.folder)


def run_on_flower(run: Path, listener: Listener, link: launch.SuperLink) -> None:
    """The same through `flwr run`, with the sites in Ray's workers."""
    homes = homes_of(run, RunFolder(run).plan())
    with services.running(run), _WorkersProgress(list(homes.values())) as progress:
        link.run(run, listener, engines.flower_flags(len(homes)), on_poll=progress.show)


class _WorkersProgress:
    """Ray's workers have no terminal, so this shows the bars that they mirror into their sites' homes."""

    def __init__(self, homes: list[Home]) -> None:
        self._homes = homes
        self._bars: dict[tuple[Home, str, int], tuple[ExitStack, Bar]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._homes = []
        self.show()

    def show(self) -> None:
        under_way = {}
        for home in self._homes:
            if work := Work.mirrored_in(home.progress_file):
                under_way[home, work.title, work.total] = work.done
        for key in self._bars.keys() - under_way.keys():
            self._bars.pop(key)[0].close()
        for key, done in under_way.items():
            if key not in self._bars:
                _, title, total = key
                stack = ExitStack()
                self._bars[key] = (
                    stack,
                    stack.enter_context(track(title, total, done=done)),
                )
            bar = self._bars[key][1]
            bar(done - bar.done)
