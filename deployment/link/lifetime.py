"""What both long-running processes need: to be the only one in their home, and chores that outlast faults."""

import logging
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from fedward_core.errors import FedwardError, StudyError
from fedward_core.flower.isolation import SWITCHES

log = logging.getLogger(__name__)


@contextmanager
def running_in(home: Path) -> Iterator[None]:
    try:
        lock = _lock(home).acquire(timeout=1)
    except Timeout:
        raise StudyError(f"{home} is started already. Stop that process first.") from None
    # Flower would log every poll, and send its calls on loopback to the environment's proxy.
    unproxied = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
    os.environ.update(SWITCHES, no_proxy=",".join(filter(None, [unproxied, "127.0.0.1"])))
    os.environ.setdefault("FLWR_LOG_LEVEL", "WARNING")
    os.umask(0o077)
    with lock:
        yield


def is_running(home: Path) -> bool:
    try:
        with _lock(home).acquire(timeout=0):
            return False
    except Timeout:
        return True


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
