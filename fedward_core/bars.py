"""Progress bars with the time left, for every wait of more than a few seconds.

A terminal gets bars. A log or a pipe gets a line now and then. Both go to standard error, on this machine only.
"""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING, Self

from fedward_core.files import write_atomically
from fedward_core.schema import Schema
from fedward_core.text import duration, printable

if TYPE_CHECKING:
    from rich.progress import Progress, TaskID

QUIET_SECONDS = 1.5
"""Work that ends sooner shows nothing."""
SECONDS_BETWEEN_LINES = 30.0

_MIRROR: ContextVar[Path | None] = ContextVar("mirror", default=None)
_LABEL: ContextVar[str] = ContextVar("label", default="")
_HIDDEN: ContextVar[bool] = ContextVar("hidden", default=False)


class Work(Schema):
    """How far one piece of work has come."""

    title: str
    done: int
    total: int

    @classmethod
    def mirrored_in(cls, path: Path) -> Self | None:
        """The work that is under way inside `mirrored(path)`, if any."""
        with suppress(FileNotFoundError):
            return cls.model_validate_json(path.read_bytes())
        return None


class _Terminal:
    """The process has one terminal, so all its bars share one display."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._display: Progress | None = None

    def add(self, title: str, total: int) -> TaskID:
        from rich.console import Console
        from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

        with self._lock:
            if self._display is None:
                title_column = TextColumn("{task.description}", markup=False)
                remark = TextColumn("{task.fields[remark]}", markup=False)
                columns = title_column, BarColumn(), MofNCompleteColumn(), remark
                self._display = Progress(
                    *columns,
                    console=Console(stderr=True),
                    transient=True,
                    redirect_stdout=sys.stdout.isatty(),
                )
                self._display.start()
            return self._display.add_task(title, total=total, remark="")

    def update(self, task: TaskID, done: int, remark: str) -> None:
        assert self._display is not None
        self._display.update(task, completed=done, remark=remark)

    def remove(self, task: TaskID) -> None:
        with self._lock:
            assert self._display is not None
            self._display.remove_task(task)
            if not self._display.tasks:
                self._display.stop()
                self._display = None


_TERMINAL = _Terminal()


class Bar:
    """Call it with the number of items just finished. Several threads may do so."""

    def __init__(self, title: str, total: int, done: int = 0) -> None:
        self._title = printable(_LABEL.get() + title)
        self._total = total
        self.done = done
        self._first: tuple[float, int] | None = None
        self._last_mirrored = time.monotonic()
        self._next_line = self._last_mirrored + 2 * QUIET_SECONDS
        self._mirror = _MIRROR.get()
        self._hidden = _HIDDEN.get()
        self._task: TaskID | None = None
        self._lock = threading.Lock()

    def __call__(self, items: int = 1, *, remark: str = "") -> None:
        with self._lock:
            self.done += items
            now = time.monotonic()
            if self._first is None:  # Setting up is no guide to the time left, so the clock starts here.
                self._first = now, self.done
            if now - self._first[0] < QUIET_SECONDS:
                return
            if self._mirror and now - self._last_mirrored >= 1:
                self._last_mirrored = now
                work = Work(title=self._title, done=self.done, total=self._total)
                write_atomically(self._mirror, work.model_dump_json(), durable=False)
            if not self._hidden:
                seconds_each = (now - self._first[0]) / max(self.done - self._first[1], 1)
                seconds_left = seconds_each * max(self._total - self.done, 0)
                self._show(now, f"{duration(seconds_left)} left   {remark}".rstrip())

    def close(self) -> None:
        with self._lock:
            self._hidden = True
            if self._task is not None:
                _TERMINAL.remove(self._task)
                self._task = None
            if self._mirror:
                self._mirror.unlink(missing_ok=True)

    def _show(self, now: float, remark: str) -> None:
        if sys.stderr.isatty():
            if self._task is None:
                self._task = _TERMINAL.add(self._title, self._total)
            _TERMINAL.update(self._task, self.done, remark)
        elif now >= self._next_line and self.done < self._total:
            self._next_line = now + SECONDS_BETWEEN_LINES
            print(f"{self._title}: {self.done:,} of {self._total:,}, {remark}", file=sys.stderr, flush=True)


@contextmanager
def track(title: str, total: int, *, done: int = 0) -> Iterator[Bar]:
    """A bar for `total` items: `with track("Reading images", 100) as advance: ...; advance(10)`."""
    bar = Bar(title, total, done)
    try:
        yield bar
    finally:
        bar.close()


def mirrored(path: Path) -> AbstractContextManager[object]:
    """Bars begun in this block also write to `path`, for another process on this machine to show."""
    return _MIRROR.set(path)


def hidden(hide: bool = True) -> AbstractContextManager[object]:
    """Bars begun in this block print nothing."""
    return _HIDDEN.set(hide)


def labelled(label: str) -> AbstractContextManager[object]:
    """Bars begun in this block say whose or which work they show."""
    return _LABEL.set(f"{label}: ")
