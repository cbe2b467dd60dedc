"""Running the Flower app on a SuperLink of our own, and following it to its end."""

import json
import os
import secrets
import shlex
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

from fedward_core import loopback
from fedward_core.errors import StudyError
from fedward_core.events import Event, EventLog, Stop
from fedward_core.flower import isolation
from fedward_core.folders import RunFolder
from fedward_core.processes import kept, program, wait_for_port

CONDUCT_KEY = "conduct"
"""`overrides="conduct=FOLDER"` has the ServerApp run a study whose folder is ready."""

# The bundle names the installed package and holds no code, so it is the same on every machine.
APP = """\
[project]
name = "fedward"
version = "1.0.0"
description = "Runs the installed fedward."
license = "Apache-2.0"

[tool.flwr.app]
publisher = "fedward"

[tool.flwr.app.components]
serverapp = "fl_app.server_app:app"
clientapp = "fl_app.client_app:app"

[tool.flwr.app.config]
overrides = ""
"""


@dataclass(frozen=True)
class SuperLink:
    process: subprocess.Popen[bytes]
    port: int
    scratch: Path
    env: dict[str, str]

    @property
    def log(self) -> Path:
        return self.scratch / "flower.log"

    def run(
        self,
        folder: Path,
        listener: Callable[[Event], None],
        flags: Sequence[str] = (),
        *,
        app: str = APP,
        on_poll: Callable[[], None] = lambda: None,
    ) -> Event:
        """`flwr run` the study in `folder`. Passes on its new events, and returns the one with which it stopped."""
        seen = len(EventLog(folder).read())
        wait_for_port(self.port, self.process, self.log)
        project = self.scratch / "fedward"
        project.mkdir(exist_ok=True)
        (project / "pyproject.toml").write_text(app)
        config = self.scratch / "run.toml"
        config.write_text(
            f"overrides = {json.dumps(shlex.quote(f'{CONDUCT_KEY}={folder}'), ensure_ascii=False)}"
        )
        command = [program("flwr"), "run", str(project), "--stream", "--run-config", str(config), *flags]
        try:
            with kept(command, log=self.log, env=self.env) as stream:
                while True:
                    # `flwr run --stream` exits 0 whatever happened, so the outcome comes from the study's log.
                    gone = stream.poll() is not None or self.process.poll() is not None
                    for event in EventLog(folder).read(seen):
                        seen += 1
                        listener(event)
                        if event.kind in get_args(Stop):
                            return event
                    if gone:
                        raise StudyError(
                            f"Flower stopped before the study ended. See {RunFolder(folder).flower_log}."
                        )
                    on_poll()
                    time.sleep(0.1)
        finally:
            RunFolder(folder).flower_log.write_bytes(self.log.read_bytes())


@contextmanager
def superlink(flags: Sequence[str], connection: str = "insecure = true") -> Iterator[SuperLink]:
    """A SuperLink that only this user can call, with a Flower home of its own. `connection` is the CLI's TOML."""
    with (
        tempfile.TemporaryDirectory(prefix="fw", ignore_cleanup_errors=True) as name,
        loopback.held_port() as port,
    ):
        scratch = Path(name)
        # Whoever reaches Ray's ports without this token could run code. A cluster has its own.
        ray_token = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
        env = (
            ({} if "RAY_ADDRESS" in os.environ else ray_token)
            | isolation.environment(scratch)
            | {
                "FLWR_HOME": name,
                "RAY_TMPDIR": name,
                "FLWR_SUPEREXEC_TASK_POLL_INTERVAL": "0.2",
            }
        )
        (scratch / "config.toml").write_text(
            f'[superlink]\ndefault = "own"\n[superlink.own]\naddress = "127.0.0.1:{port}"\n{connection}\n'
        )
        command = [
            *loopback.guarded(program("flower-superlink")),
            "--host",
            "127.0.0.1",
            "--port",
            str(port),
            *flags,
        ]
        with kept(command, log=scratch / "flower.log", env=env) as process:
            yield SuperLink(process, port, scratch, env)


def conducted_folder(overrides: str) -> Path | None:
    """The folder in a run's `overrides`, if `SuperLink.run` wrote them."""
    key, _, folder = next(iter(shlex.split(overrides)), "").partition("=")
    return Path(folder) if key == CONDUCT_KEY else None
