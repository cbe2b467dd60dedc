"""`python -m sim.owners RUN`: one site of each hospital answers encrypted queries until it is stopped."""

import sys
import threading
from pathlib import Path

from clients.serving import start_serving
from clients.site import Site
from fedward_core.plan import Plan
from sim.world import home_of


def main(run: Path) -> None:
    plan, stop = Plan.load(run / "plan.json"), threading.Event()
    for group in plan.groups:
        start_serving(Site(home_of(run, plan, plan.trainers_of(group)[0].name), plan), stop)
    stop.wait()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
