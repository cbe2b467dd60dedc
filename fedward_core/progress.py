"""A study's events as lines for a person: the round, the time left and the ε spent."""

import statistics
from dataclasses import dataclass, field

from fedward_core.events import Event
from fedward_core.plan import Plan
from fedward_core.text import duration, printable

_PHASES = {
    "join": "Sites joined the ledger",
    "keys": "Group key shared",
    "close": "Sites attested the last round",
    "tune": "Ensemble tuning step done",
    "evaluate": "Sites scored the test images",
}
_EXTRACTING = "Sites extract features from images that they have not cached, which can take minutes."


@dataclass
class Progress:
    plan: Plan
    _round_seconds: list[float] = field(default_factory=list)

    def __call__(self, event: Event) -> None:
        if line := self.describe(event):
            print(printable(line), flush=True)

    def describe(self, event: Event) -> str | None:
        if event.kind != "phase":
            return event.text if event.kind == "note" else None
        settings, parts = self.plan.settings, [duration(event.seconds)]
        if event.phase != "train" or not event.round:
            title = _PHASES.get(event.phase or "", "Statistics gathered")
        else:
            title = f"Round {event.round}/{settings.rounds}"
            self._round_seconds.append(event.seconds)
            usual = statistics.median_low(self._round_seconds[-10:])  # A few rounds also load images.
            parts.append(f"{duration(usual * (settings.rounds - event.round))} left")
        if event.epsilon:
            parts.append(f"ε {event.epsilon:.2f} of {settings.privacy.epsilon:g}")
        line = f"{title:<30}  {'   '.join(parts)}"
        models = map(self.plan.model_of, self.plan.groups)
        if event.phase == "join" and any(model.train == "head" for model in models):
            return f"{line}\n{_EXTRACTING}"
        return line
