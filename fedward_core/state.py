"""Where a study stands, and what its operator has asked for. The conductor writes the one, and obeys the other."""

from pathlib import Path
from typing import Literal, Self

from fedward_core.errors import StudyError
from fedward_core.events import EventLog
from fedward_core.files import is_present, write_atomically
from fedward_core.folders import RunFolder
from fedward_core.schema import Schema

Status = Literal["issued", "running", "waiting", "paused", "cancelled", "completed", "failed"]
Wish = Literal["pause", "cancel"]


class StudyState(Schema):
    """`state.json`. After a crash it still says `running` or `waiting`, and the study goes on at the next start."""

    format: Literal[1] = 1
    status: Status = "issued"
    reason: str = ""
    """What it waits for, or why it failed."""
    round: int | None = None
    """The last round that every group has made."""

    @property
    def has_ended(self) -> bool:
        return self.status in ("cancelled", "completed", "failed")

    @classmethod
    def load(cls, run: Path) -> Self:
        path = RunFolder(run).state_file
        if is_present(path):
            return cls.model_validate_json(path.read_bytes())
        # Release 0.1 kept no state. Its log ends with the study's ending, if there was one.
        events = EventLog(run).read()
        reached = max((event.round for event in events if event.round is not None), default=None)
        if events and (last := events[-1]).kind in ("completed", "failed"):
            return cls.model_validate({"status": last.kind, "reason": last.text, "round": reached})
        return cls(status="running" if any(event.phase for event in events) else "issued", round=reached)

    def save(self, run: Path) -> None:
        write_atomically(RunFolder(run).state_file, self.model_dump_json(), durable=self.status != "running")


class OperatorRequest(Schema):
    """`request.json`. It stands until `resume`, so a study stays paused across restarts."""

    format: Literal[1] = 1
    wish: Wish

    @classmethod
    def load(cls, run: Path) -> Self | None:
        try:
            return cls.model_validate_json(RunFolder(run).request_file.read_bytes())
        except FileNotFoundError:
            return None


def request(run: Path, wish: Wish) -> None:
    """Ask the conductor to pause or cancel. It does so within a second, or as soon as it takes the study up."""
    state = _not_cancelled(run)
    if state.status == "completed" or (state.has_ended and wish == "pause"):
        raise StudyError(f'"{run.name}" has {state.status}, so there is nothing to {wish}.')
    write_atomically(RunFolder(run).request_file, OperatorRequest(wish=wish).model_dump_json())
    if wish == "cancel" and state.status in ("paused", "failed"):
        # The conductor must take it up once more, to close the ledger.
        StudyState(round=state.round).save(run)


def resume(run: Path) -> None:
    """Let a paused, failed or completed study be conducted again, from where its ledger stands."""
    state = _not_cancelled(run)
    RunFolder(run).request_file.unlink(missing_ok=True)
    if state.status not in ("running", "waiting"):
        StudyState(round=state.round).save(run)


def _not_cancelled(run: Path) -> StudyState:
    state = StudyState.load(run)
    if state.status == "cancelled" or OperatorRequest.load(run) == OperatorRequest(wish="cancel"):
        raise StudyError(f'"{run.name}" was cancelled for good. Issue a new plan.')
    return state
