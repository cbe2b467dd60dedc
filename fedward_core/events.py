"""The coordinator's log: one JSON line per event, for progress, status and the report.

Nothing is decided by reading it. `fedward_core.state` says where a study stands.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import Field

from fedward_core.files import append_line, whole_lines
from fedward_core.folders import RunFolder
from fedward_core.schema import Schema

Phase = Literal["join", "keys", "train", "close", "tune", "evaluate"]

Stop = Literal["completed", "failed", "paused", "cancelled", "amended"]
"""Each way in which the coordinator can stop conducting a study."""


class Event(Schema):
    format: Literal[1, 2] = 2
    time: float = Field(default_factory=time.time)
    kind: Literal["phase", "note", "absent", "rejected", "skipped", "refused", "waiting"] | Stop
    """`phase`: a step or round is done. `absent`: a site gave no good answer. `rejected`: its update was
    malformed. `skipped`: a round was given up. `refused`: the sites refused a round's sum."""
    text: str = ""
    """For people."""
    phase: Phase | None = None
    round: int | None = None
    site: str | None = None
    seconds: float = 0
    sent: int = 0
    received: int = 0
    """Bytes of models and updates."""
    epsilon: float | None = None


@dataclass(frozen=True)
class EventLog:
    folder: Path
    listener: Callable[[Event], None] = lambda event: None

    def add(self, event: Event) -> None:
        append_line(RunFolder(self.folder).events_file, event.model_dump_json(exclude_none=True))
        self.listener(event)

    def note(self, text: str) -> None:
        self.add(Event(kind="note", text=text))

    def read(self, start: int = 0) -> list[Event]:
        return [
            Event.model_validate_json(line)
            for line in whole_lines(RunFolder(self.folder).events_file)[start:]
        ]
