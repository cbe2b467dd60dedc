"""How a study went: the ε spent round by round, and the time and bytes of each phase."""

import json
from collections import defaultdict
from dataclasses import dataclass

from fedward.run import Run
from fedward_core.events import Event
from fedward_core.files import whole_lines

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


def epsilon_by_round(run: Run) -> dict[int, float]:
    """The most spent at any site or, in a home, at that site. Empty if patient privacy is off."""
    if not run.plan.settings.privacy.enabled:
        return {}
    if not run.is_home:
        return {e.round: e.epsilon for e in run.events() if e.round is not None and e.epsilon is not None}
    lines = map(json.loads, whole_lines(run.folder / "log.jsonl"))
    releases = (line for line in lines if line["event"] == "released" and line["study"] == run.plan.study_id)
    return {
        int(line["release"].removeprefix("round ")): line["epsilon"]
        for line in releases
        if line["release"].startswith("round ")
    }
