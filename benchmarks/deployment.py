"""`python -m benchmarks.deployment`: a round's wall time with a real SuperLink and SuperNodes on loopback.

fedward runs with every protection on, behind its gateway. The peer is a plain Flower PyTorch app on stock
Flower, without TLS. Both train a LeNet for one epoch a round. "ratio" is the peer's time over fedward's.
"""

import itertools
import json
import os
import shutil
import statistics
import subprocess
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from clients import approval
from clients.home import SiteSettings
from deployment.coordinator import plans
from deployment.coordinator.home import CoordinatorHome
from deployment.link.cards import Endpoint
from deployment.site import setup
from fedward_core.data.generated import CLASSES
from fedward_core.events import EventLog
from fedward_core.flower import isolation, launch
from fedward_core.processes import free_port, kept, program, wait_for_port
from fedward_core.settings import DataSettings

SITES, ROUNDS, IMAGES = 3, 6, 700
"""Training images per site."""
_PATIENCE = 900

_PEER = """\
[project]
name = "peer"
version = "1.0.0"
[tool.flwr.app]
publisher = "fedward"
[tool.flwr.app.components]
serverapp = "peer:server_app"
clientapp = "peer:client_app"
[tool.flwr.app.config]
"""


def fedward_round_ends(folder: Path) -> list[float]:
    hub = CoordinatorHome.create(folder / "hub", Endpoint(host="127.0.0.1", port=free_port()))
    data = DataSettings(generated=round(IMAGES / 0.7))
    names = [f"site{number}" for number in range(SITES)]
    homes = [
        setup.create_home(folder / name, SiteSettings(name=name, hospital=name, data=data)) for name in names
    ]
    for home in homes:
        setup.join(home, hub.consortium)
        hub.admit(setup.card_of(home, IMAGES, trains=True))
    words = f"kind=joint model.name=lenet ensemble.models=[] rounds={ROUNDS} classes=[{','.join(CLASSES)}]"
    plan, run = plans.issue(hub, "timed", words.split(), (), rehearsal=False), hub.run_folder("timed")
    with ExitStack() as running:
        for home in homes:
            for member in plan.members:
                home.confirm(member)
            approval.approve(home, plan, setup.catalogue_for(home, plan))
        for role, home_folder in (("coordinator", hub.folder), *(("site", home.folder) for home in homes)):
            command = [program("fedward"), role, "start", str(home_folder)]
            running.enter_context(kept(command, log=folder / "fedward.log", grace=20))
        deadline = time.monotonic() + _PATIENCE
        while plans.ending_of(run) is None and time.monotonic() < deadline:
            time.sleep(1)
    if plans.ending_of(run) != "completed":
        raise SystemExit((folder / "fedward.log").read_text())
    return [event.time for event in EventLog(run).read() if event.phase == "train"]


def peer_round_ends(folder: Path) -> list[float]:
    (project := folder / "peer").mkdir()
    shutil.copy(Path(__file__).with_name("deployment_peer.py"), project / "peer.py")
    config = {"sites": SITES, "rounds": ROUNDS, "images": IMAGES, "out": str(out := folder / "ends.json")}
    (project / "pyproject.toml").write_text(
        _PEER + "\n".join(f"{k} = {json.dumps(v)}" for k, v in config.items())
    )
    with launch.superlink(["--insecure"]) as link, ExitStack() as running:
        wait_for_port(link.port, link.process, link.log)
        for number in range(SITES):
            command = [program("flower-supernode"), "--insecure", "--superlink", f"127.0.0.1:{link.port}"]
            command += ["--host", "127.0.0.1", "--port", str(free_port())]
            env = isolation.environment(folder) | {"FLWR_HOME": str(folder / f"node{number}")}
            running.enter_context(kept(command, log=link.log, env=env))
        command = [program("flwr"), "run", str(project), "--stream"]
        ran = subprocess.run(command, env=link.env, capture_output=True, text=True, timeout=_PATIENCE)
    if not out.exists():
        raise SystemExit(ran.stdout + ran.stderr)
    return json.loads(out.read_text())


def median_round(ends: list[float]) -> float:
    """The first round, which includes loading, is left out."""
    return statistics.median(later - earlier for earlier, later in itertools.pairwise(ends[1:]))


def main() -> None:
    os.environ.update(isolation.SWITCHES, OMP_NUM_THREADS="1")
    with tempfile.TemporaryDirectory(prefix="fw") as name:
        ours, peer = (median_round(measure(Path(name))) for measure in (fedward_round_ends, peer_round_ends))
    print(json.dumps({"sites": SITES, "fedward_seconds": ours, "flower_seconds": peer, "ratio": peer / ours}))


if __name__ == "__main__":
    main()
