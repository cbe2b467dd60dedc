"""The time and bytes of each phase of a study."""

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


@dataclass(frozen=True)
class Cost:
    phase: str
    exchanges: int
    seconds: float
    sent: int
    received: int


def costs(events: list[Event]) -> list[Cost]:
    by_phase = defaultdict(list)
    for event in events:
        if event.phase:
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
