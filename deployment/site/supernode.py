"""The site's SuperNode, and its executor: each message goes to the installed ClientApp, in this process."""

import os
import secrets
import threading
from contextlib import ExitStack
from pathlib import Path
from subprocess import Popen

from flwr.app import Context, Message

from clients.home import Home
from clients.open_sites import COORDINATOR_KEY, HOME_KEY
from deployment.link.lifetime import repeating
from deployment.site.uplink import Uplink
from fedward_core import loopback
from fedward_core.errors import FedwardError
from fedward_core.files import write_atomically
from fedward_core.flower import isolation, runtime_api
from fedward_core.processes import kept, program
from fl_app.client_app import app


class SuperNode:
    """With `--isolation process` it starts nothing itself, and hands tasks only to the holder of a secret."""

    def __init__(self, home: Home, link: Uplink) -> None:
        self._home = home
        self._link = link
        self._secret = secrets.token_bytes(32)
        self._port = 0
        self._running = ExitStack()
        self._turn = threading.Lock()
        self._process: Popen[bytes] | None = None
        self._superlink: str | None = None

    def follow(self, superlink: str | None) -> None:
        """Run a SuperNode for this start of the SuperLink, or none."""
        with self._turn:
            if superlink != self._superlink or (self._process and self._process.poll() is not None):
                self._running.close()
                self._superlink = self._process = None
                if superlink:
                    self._process = self._start()
                    self._superlink = superlink

    def take_task(self) -> None:
        """Answer the waiting message, if there is one."""
        process = self._process
        port = self._port
        try:
            self._take_task(port)
        except Exception:
            if process:  # It would wait for this reply for ever. Asked again, the site repeats its answer.
                process.terminate()
            raise

    def _take_task(self, port: int) -> None:
        with runtime_api.claimed_message(port, self._secret) as task:
            if task:
                with repeating(task.beat, runtime_api.HEARTBEAT_SECONDS):
                    message, context = task.read()
                    task.reply(self._reply_to(message, context), context)
                task.finish()

    def _reply_to(self, message: Message, context: Context) -> Message:
        context.node_config = {
            HOME_KEY: str(self._home.folder),
            COORDINATOR_KEY: self._link.consortium.party.address,
        }
        try:
            return app(message, context)
        except Exception:  # No handler takes this type of message. The hooks catch everything else.
            return runtime_api.error_reply(message, FedwardError.code)

    def _start(self) -> Popen[bytes]:
        scratch = self._home.folder / "flower"
        self._port = self._running.enter_context(loopback.held_port())
        write_atomically(scratch / "secret", self._secret)
        command: list[str | Path] = [
            *loopback.guarded(program("flower-supernode")),
            *("--insecure", "--superlink", f"127.0.0.1:{self._link.fleet_port}"),
            *("--isolation", "process", "--superexec-auth-secret-file", scratch / "secret"),
            *("--host", "127.0.0.1", "--port", str(self._port)),
        ]
        env = os.environ | isolation.switches() | {"FLWR_HOME": str(scratch)}
        return self._running.enter_context(kept(command, log=self._home.folder / "flower.log", env=env))
