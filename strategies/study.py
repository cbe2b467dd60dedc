"""The coordinator's view of a study: its folder, plan, ledger and sites. It holds no key to a model."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Self

from flwr.app import Message

from contracts.ledger import Deployment, Ledger, deploy
from fedward_core import messages
from fedward_core.events import EventLog
from fedward_core.files import write_atomically
from fedward_core.folders import RunFolder
from fedward_core.identity import Identity
from fedward_core.messages import Instruction, Join, Route
from fedward_core.plan import Member, Plan
from fedward_core.state import OperatorRequest, Status, StudyState
from fedward_core.store import Store
from strategies.attendance import Attendance
from strategies.wiring import Wiring

_NO_DEADLINE = 30 * 24 * 3600.0


class Interrupted(Exception):
    """The operator paused or cancelled the study, or amended its plan."""

    def __init__(self, cause: Literal["paused", "cancelled", "amended"]) -> None:
        super().__init__(cause)
        self.cause = cause


@dataclass
class Study:
    files: RunFolder
    plan: Plan
    wiring: Wiring
    deployment: Deployment
    ledger: Ledger
    log: EventLog
    state: StudyState
    attendance: Attendance
    _plan_seen: int = field(default=0, repr=False)

    @classmethod
    def open(cls, folder: Path, log: EventLog | None = None) -> Self:
        """Read a folder with a plan and its wiring, deploying the contracts the first time."""
        files = RunFolder(folder)
        plan, wiring = files.plan(), Wiring.load(folder)
        identity = Identity.load(Path(wiring.identity))
        if not files.ledger_file.exists():
            write_atomically(files.ledger_file, deploy(plan, identity, wiring.rpc).model_dump_json(indent=2))
        deployment = Deployment.model_validate_json(files.ledger_file.read_bytes())
        ledger = Ledger(plan, deployment, wiring.rpc, identity)
        state, attendance = StudyState.load(folder), Attendance(dict(wiring.nodes))
        return cls(files, plan, wiring, deployment, ledger, log or EventLog(folder), state, attendance)

    @property
    def unrecorded(self) -> Store:
        """Where a sum waits until the ledger has it: beside the coordinator's keys, which nobody shares."""
        return Store(Path(self.wiring.identity).parent / "unrecorded" / self.plan.study_id)

    def present(self, members: tuple[Member, ...]) -> list[Member]:
        return [member for member in members if member.name in self.attendance.joined]

    def route(self, member: Member) -> Route:
        home = self.wiring.simulated_homes.get(member.name)
        return Route(study=self.plan.study_id, plan=self.plan.digest, site=member.name, simulated_home=home)

    def message(self, instruction: Instruction, blob: bytes | None = None) -> Message:
        """Its time to live is how long the coordinator waits for the answer.

        A real site extracts its features in the background. A simulated one does so while it joins.
        """
        unhurried = isinstance(instruction, Join) and self.wiring.is_simulation
        ttl = _NO_DEADLINE if unhurried else self.plan.settings.training.deadline
        return messages.instruct(
            instruction, node=self.attendance.nodes[instruction.route.site], ttl=ttl, blob=blob
        )

    def enter(self, status: Status, reason: str = "", *, round_: int | None = None) -> None:
        """Record where the study stands."""
        state = StudyState(status=status, reason=reason, round=self.state.round if round_ is None else round_)
        if state != self.state:
            state.save(self.files.path)
            self.state = state

    def obey_operator(self) -> None:
        """Raise Interrupted if the operator wants the study to stop here."""
        if request := OperatorRequest.load(self.files.path):
            raise Interrupted("paused" if request.wish == "pause" else "cancelled")
        if (changed := self.files.plan_file.stat().st_mtime_ns) != self._plan_seen:
            if self.files.plan().digest != self.plan.digest:
                raise Interrupted("amended")
            self._plan_seen = changed
