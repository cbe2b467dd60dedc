"""Child processes that cannot outlive their owner, even if the owner is killed outright.

Each command runs under a keeper in a session of its own. The keeper ends all that the command
started when it exits or when the pipe from the owner closes.
"""

import os
import signal
import socket
import subprocess
import sys
import sysconfig
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from fedward_core.errors import StudyError

_START_SECONDS = 120


@contextmanager
def kept(
    command: Sequence[str | Path], *, log: Path, env: Mapping[str, str] | None = None, grace: float = 0
) -> Iterator[subprocess.Popen[bytes]]:
    """Run `command` for the length of the block. It has `grace` seconds between SIGTERM and SIGKILL."""
    log.parent.mkdir(parents=True, exist_ok=True)
    with log.open("ab") as output:
        keeper = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, str(grace), *map(str, command)],
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=subprocess.STDOUT,
            env=env,
            start_new_session=True,
        )
    try:
        yield keeper
    finally:
        keeper.communicate()


def program(name: str) -> str:
    """A command installed beside this Python, whether or not its environment is activated."""
    return str(Path(sysconfig.get_path("scripts")) / name)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def wait_for_port(port: int, process: subprocess.Popen[bytes], log: Path) -> None:
    deadline = time.monotonic() + _START_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        with suppress(OSError), socket.create_connection(("127.0.0.1", port), timeout=1):
            return
        time.sleep(0.05)
    raise StudyError(f"A service did not start listening on port {port}. See {log}.")


def _keep(grace: float, command: list[str]) -> int:
    assert os.getsid(0) == os.getpid(), "A keeper ends its whole session, so that must be its own."
    over = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: over.set())
    child = subprocess.Popen(command, stdin=subprocess.DEVNULL)

    def end_after(wait: Callable[[], object]) -> None:
        wait()
        over.set()

    for wait in (child.wait, lambda: os.read(0, 1)):
        threading.Thread(target=end_after, args=(wait,), daemon=True).start()
    family = _family({psutil.Process()})
    while not over.wait(1):
        family = _family(family)
    family = _family(family)
    if grace and child.poll() is None:
        child.terminate()
        with suppress(subprocess.TimeoutExpired):
            child.wait(grace)
    # Again and again, as a process may start another just before it dies.
    while others := (family := _family(family)) - {psutil.Process()}:
        for process in others:
            with suppress(psutil.Error):
                process.kill()
        time.sleep(0.02)
    return child.wait()


def _family(known: set[psutil.Process]) -> set[psutil.Process]:
    """The living among `known`, the keeper's descendants, and all who share a session with one of them.

    Flower's SuperLink starts a session of its own, and a process whose parent died is nobody's descendant.
    """
    sessions, found = set(), set()
    for process in (*known, *psutil.Process().children(recursive=True)):
        with suppress(psutil.Error, OSError):
            if process.is_running():
                sessions.add(os.getsid(process.pid))
    for pid in psutil.pids():
        with suppress(psutil.Error, OSError):
            if (
                os.getsid(pid) in sessions
                and (process := psutil.Process(pid)).status() != psutil.STATUS_ZOMBIE
            ):
                found.add(process)
    return found


if __name__ == "__main__":
    sys.exit(_keep(float(sys.argv[1]), sys.argv[2:]))
