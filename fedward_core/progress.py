"""A study's events, shown to a person: a bar on a terminal, and about ten lines elsewhere."""

import math
import statistics
import sys
from contextlib import ExitStack
from typing import Self

from fedward_core.bars import Bar, track
from fedward_core.events import Event
from fedward_core.guarantee import Guarantee
from fedward_core.plan import Plan
from fedward_core.text import duration, printable

_PHASES = {
    "join": "Sites joined the ledger",
    "keys": "Group key shared",
    "train": "Statistics gathered",
    "close": "Sites attested the last round",
    "tune": "Ensemble weights agreed",
    "evaluate": "Sites scored the test images",
}
_MOST_LINES = 10


class Progress:
    """Call it with each event, inside a `with` block."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._round_seconds: list[float] = []
        self._last_phase: str | None = None
        self._bars = ExitStack()
        self._bar: Bar | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._close_bar()

    def __call__(self, event: Event) -> None:
        if event.kind == "phase" and event.phase == "train" and event.round:
            self._show_round(event, event.round)
        elif event.kind == "phase" and event.phase == self._last_phase == "keys":
            pass  # Each group of an ensemble shares a key of its own.
        elif event.kind == "phase":
            self._last_phase = event.phase
            self._print(_PHASES[event.phase or "train"], duration(event.seconds), self._spent(event))
        elif event.kind not in ("completed", "failed"):  # The caller reports those.
            print(printable(event.text), flush=True)

    def _show_round(self, event: Event, round_: int) -> None:
        rounds, is_first = self._plan.settings.rounds, not self._round_seconds
        self._round_seconds.append(event.seconds)
        if round_ == rounds:
            self._close_bar()
            self._print(f"Round {round_}/{rounds}", duration(sum(self._round_seconds)), self._spent(event))
        elif sys.stdout.isatty() and sys.stderr.isatty():
            self._bar = self._bar or self._bars.enter_context(track("Rounds", rounds, done=round_))
            self._bar(round_ - self._bar.done, remark=self._spent(event))
        elif is_first or round_ % math.ceil(rounds / _MOST_LINES) == 0:
            usual = statistics.median_low(self._round_seconds[-10:])  # A few rounds also load images.
            left = f"{duration(usual * (rounds - round_))} left"
            self._print(f"Round {round_}/{rounds}", duration(event.seconds), left, self._spent(event))

    def _spent(self, event: Event) -> str:
        if not event.epsilon:
            return ""
        return f"ε {event.epsilon:.2f} of {self._plan.settings.privacy.epsilon:g} {Guarantee.of(self._plan).per_unit}"

    def _print(self, title: str, *details: str) -> None:
        print(f"{title:<30}  {'   '.join(filter(None, details))}", flush=True)

    def _close_bar(self) -> None:
        self._bars.close()
        self._bar = None
