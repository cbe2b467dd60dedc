"""The coordinator's view of a study: its folder, plan, ledger and sites. It holds no key to a model."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from flwr.app import Message

from contracts.ledger import Deployment, Ledger, deploy
from fedward_core import messages
from fedward_core.events import EventLog
from fedward_core.files import write_atomically
from fedward_core.identity import Identity
from fedward_core.messages import Instruction, Route
from fedward_core.plan import Member, Plan
from fedward_core.store import Store
from strategies.wiring import Wiring


@dataclass
class Study:
    folder: Path
    plan: Plan
    wiring: Wiring
    deployment: Deployment
    ledger: Ledger
    log: EventLog
    nodes: dict[str, int]
    registered: set[str] = field(default_factory=set)
    """Who has joined since this start of the coordinator, less those who have left."""

    @classmethod
    def open(cls, folder: Path, log: EventLog | None = None) -> Self:
        """Read a folder with `plan.json` and `wiring.json`, deploying the contracts the first time."""
        plan, wiring = Plan.load(folder / "plan.json"), Wiring.load(folder)
        identity, path = Identity.load(Path(wiring.identity)), folder / "ledger.json"
        if not path.exists():
            write_atomically(path, deploy(plan, identity, wiring.rpc).model_dump_json(indent=2))
        deployment = Deployment.model_validate_json(path.read_bytes())
        ledger = Ledger(plan, deployment, wiring.rpc, identity)
        return cls(folder, plan, wiring, deployment, ledger, log or EventLog(folder), dict(wiring.nodes))

    @property
    def store(self) -> Store:
        return Store(self.folder / "store")

    def present(self, members: tuple[Member, ...]) -> list[Member]:
        return [member for member in members if member.name in self.registered]

    def route(self, member: Member) -> Route:
        home = self.wiring.simulated_homes.get(member.name)
        return Route(study=self.plan.study_id, plan=self.plan.digest, site=member.name, simulated_home=home)

    def message(self, instruction: Instruction, blob: bytes | None = None) -> Message:
        node = self.nodes[instruction.route.site]
        return messages.instruct(instruction, node=node, ttl=self.plan.settings.training.deadline, blob=blob)
