"""How a study went: the time and bytes of each phase, and what went wrong on the way."""

from collections import defaultdict
from dataclasses import dataclass

from fedward_core.events import Event

_PHASES = {
    "join": "Joining",
    "keys": "Sharing keys",
    "train": "Training",
    "close": "Attesting the last round",
    "tune": "Tuning the ensemble",
    "evaluate": "Testing",
}
_INCIDENTS = ("absent", "rejected", "skipped", "refused", "waiting", "paused")


@dataclass(frozen=True)
class Cost:
    """One phase's exchanges together."""

    phase: str
    exchanges: int
    seconds: float
    sent: int
    received: int


def incidents(events: list[Event]) -> list[str]:
    """Each absence, rejected update, skipped or refused round, wait and pause, once."""
    return list(dict.fromkeys(event.text for event in events if event.kind in _INCIDENTS and event.text))


def costs(events: list[Event]) -> list[Cost]:
    """By phase, in the order in which they ran."""
    by_phase = defaultdict(list)
    for event in events:
        if event.kind == "phase" and event.phase:
            by_phase[_PHASES[event.phase]].append(event)
    return [
        Cost(
            phase,
            len(own),
            sum(e.seconds for e in own),
            sum(e.sent for e in own),
            sum(e.received for e in own),
        )
        for phase, own in by_phase.items()
    ]
