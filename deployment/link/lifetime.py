"""What both long-running processes need: to be the only one in their home, and chores that outlast faults."""

import logging
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from fedward_core import logs
from fedward_core.errors import FedwardError, StudyError
from fedward_core.flower.isolation import switches

_ROTATION_SECONDS = 30.0

log = logging.getLogger(__name__)


def new_private_folder(folder: Path) -> Path:
    """An empty folder for keys, which only its owner can enter."""
    if folder.exists() and any(folder.iterdir()):
        raise StudyError(f"{folder} is not empty, and keys are never overwritten. Name a new folder.")
    folder.mkdir(parents=True, exist_ok=True)
    folder.chmod(0o700)
    return folder.resolve()


@contextmanager
def running_in(home: Path) -> Iterator[None]:
    """Be the one process that runs in this folder, with Flower's calls to the outside switched off."""
    try:
        lock = _lock(home).acquire(timeout=1)
    except Timeout:
        raise StudyError(f"{home} is started already. Stop that process first.") from None
    os.environ.update(switches())
    os.environ.setdefault("FLWR_LOG_LEVEL", "WARNING")  # Flower would log every poll.
    os.umask(0o077)
    with lock:
        yield


def is_running(home: Path) -> bool:
    """Whether a process is `running_in` the folder."""
    try:
        with _lock(home).acquire(timeout=0):
            return False
    except Timeout:
        return True


def console_file(home: Path) -> Path:
    """It holds the running console's secret address."""
    return home / "console-address"


def console_address(home: Path) -> str:
    """The secret address of the console that runs in the folder."""
    if not (is_running(home) and console_file(home).exists()):
        raise StudyError(f"{home} is not running, so it has no console. Start it first.")
    return console_file(home).read_text()


def announce_console(address: str, command: str) -> None:
    """Only a terminal gets the secret address. A log may have other readers."""
    print(
        f"Console: {address}" if sys.stdout.isatty() else f"`{command}` gives the console's address.",
        flush=True,
    )


def rotating_logs(home: Path) -> AbstractContextManager[None]:
    """Keep the home's journal and its services' output to a size, for the length of the block."""

    def rotate() -> None:
        logs.rotate_journal(home / "log.jsonl")
        for output in home.glob("*.log"):
            logs.rotate_output(output)

    return repeating(rotate, _ROTATION_SECONDS)


@contextmanager
def repeating(chore: Callable[[], None], seconds: float) -> Iterator[None]:
    """Do `chore` again and again in a thread. A fault is reported once, however long it lasts."""
    over = threading.Event()

    def repeat() -> None:
        complaint = ""
        while not over.is_set():
            try:
                chore()
                complaint = ""
            except Exception as error:
                if complaint != (complaint := str(error)) and not over.is_set():
                    log.warning("%s", error, exc_info=not isinstance(error, FedwardError | OSError))
            over.wait(seconds)

    thread = threading.Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        over.set()
        thread.join(1)


def _lock(home: Path) -> FileLock:
    return FileLock(home / "running.lock", mode=0o600)
