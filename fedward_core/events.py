"""The coordinator's structured log: one JSON line per event. Progress, status and the report all read it."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import Field

from fedward_core.files import append_line, whole_lines
from fedward_core.schema import Schema

Phase = Literal["join", "keys", "train", "close", "tune", "evaluate"]


class Event(Schema):
    format: Literal[1] = 1
    time: float = Field(default_factory=time.time)
    kind: Literal["phase", "note", "completed", "failed"]
    text: str = ""
    phase: Phase | None = None
    round: int | None = None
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
        append_line(self.folder / "events.jsonl", event.model_dump_json(exclude_none=True))
        self.listener(event)

    def note(self, text: str) -> None:
        self.add(Event(kind="note", text=text))

    def read(self, start: int = 0) -> list[Event]:
        return [Event.model_validate_json(line) for line in whole_lines(self.folder / "events.jsonl")[start:]]
