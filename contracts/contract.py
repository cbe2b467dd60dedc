"""One study contract on one node: creating it, reading it and writing to it."""

from dataclasses import dataclass
from typing import Any, Self

from eth_abi.exceptions import DecodingError, EncodingError

from contracts import abi
from contracts.node import Node, NodeError
from contracts.terms import Deployment, Location, Terms, chains_of
from contracts.transaction import MAX_GAS, Transaction, created_address
from fedward_core.errors import IntegrityError, LedgerError, PlanError
from fedward_core.identity import Identity
from fedward_core.plan import Plan

CREATION_GAS = 6_000_000
RESUME_DEPTH = 32
"""How many of the coordinator's latest transactions are searched for an interrupted deployment."""


@dataclass(frozen=True)
class Contract:
    """A study's contract at `location` on `node`, which should have been created on `terms`."""

    node: Node
    terms: Terms
    location: Location

    @classmethod
    def create(cls, node: Node, terms: Terms, identity: Identity) -> Self:
        """Deploy and seat the founders, or finish doing so after a crash."""
        chain_id = int(node.ask("eth_chainId"), 16)
        address = _created_earlier(node, terms, identity)
        if address is None:
            code = terms.creation_code
            creation = node.send(identity, chain_id, to="", data=code, gas=CREATION_GAS, value=terms.pool)
            address = creation.contract
        first_block = _read(node, address, "firstBlock")
        contract = cls(node, terms, Location(chain_id=chain_id, address=address, first_block=first_block))
        seated = [rest for _, rest in terms.batches].index(contract.read("unseated"))
        for seats, rest in terms.batches[seated + 1 :]:
            contract.write(identity, "the founders", "seat", seats, rest)
        return contract

    def verify(self) -> None:
        """Raise IntegrityError unless it was created on its terms, and all founders are seated."""
        block = self.node.ask("eth_getBlockByNumber", hex(self.location.first_block), True)
        legacy = (each for each in (block or {}).get("transactions", ()) if each.get("type", "0x0") == "0x0")
        creations = (Transaction.from_rpc(each) for each in legacy if not each["to"])
        ours = (each for each in creations if each.chain_id == self.location.chain_id)
        self.terms.check_creation(
            next((each for each in ours if each.contract == self.location.address), None)
        )
        if any(self.read("unseated")):
            raise IntegrityError(f"The deployment on {self.terms.title} is unfinished. Deploy again.")

    def read(self, function: str, *arguments: object) -> Any:
        """What one of the contract's view functions answers now."""
        return _read(self.node, self.location.address, function, *arguments)

    def events(self, *names: str) -> list[abi.ContractEvent]:
        """The contract's events with these names, or all of them, oldest first."""
        topics = [list(map(abi.topic_of, names))] if names else []
        logs = self.node.logs(self.location.address, self.location.first_block, topics)
        return [abi.decode_event(log) for _, _, log in logs]

    def write(self, identity: Identity, what: str, function: str, *arguments: object) -> None:
        """Returns once the record is on the chain, whether this call or an earlier one put it there."""
        try:
            data = abi.encode_call(function, self.terms.study, *arguments)
        except EncodingError:
            raise LedgerError(f"The ledger cannot hold {what}: a value is out of range.") from None
        gas = self._gas_for(function, data)
        where = self.location
        try:
            self.node.send(identity, where.chain_id, to=where.address, data=data, gas=gas)
        except NodeError as error:
            refusal = abi.refusal_in(error.output or b"")
            if refusal != "Repeated":
                reason = f"{abi.REFUSALS[refusal]}." if refusal else str(error)
                raise LedgerError(f"The ledger refused {what}: {reason}") from None

    def _gas_for(self, function: str, data: bytes) -> int:
        """A ceiling, which saves asking for an estimate. Unused gas is not charged."""
        per_byte = {"seat": 900, "postModel": 500, "prune": 600, "postCounts": 60, "postCountsPart": 60}.get(
            function, 200
        )
        loops_over_members = function in ("voteAdd", "voteRevoke", "attestWeights", "close")
        may_credit_rewards = self.terms.pool > 0 and function in (
            "postUpdate",
            "attest",
            "withdraw",
            "voteRevoke",
        )
        per_member = (12_000 * loops_over_members + 9000 * may_credit_rewards) * len(self.terms.plan.members)
        return min(MAX_GAS, 400_000 + per_byte * len(data) + per_member)


def deploy(plan: Plan, identity: Identity, rpc: str) -> Deployment:
    """Create the study's contracts and fund its pool. Repeated after a crash, it finds the same ones."""
    settings = plan.settings.ledger
    if identity.address != plan.coordinator.address:
        raise LedgerError("Only the plan's coordinator can deploy its ledger. Use the coordinator's key.")
    if settings.reward_pool and settings.hospital_rpc:
        raise PlanError(
            "Rewards follow the training records, which ledger.hospital_rpc keeps off the shared chain. "
            "Remove it or ledger.reward_pool."
        )
    consortium, *own = (
        Contract.create(node_of(plan, terms.hospital, rpc), terms, identity).location
        for terms in chains_of(plan)
    )
    return Deployment(consortium=consortium, hospitals=dict(zip(settings.hospital_rpc, own, strict=True)))


def node_of(plan: Plan, hospital: str | None, rpc: str) -> Node:
    """The node of a hospital's own chain, or with None of the consortium's at `rpc`."""
    return Node(rpc if hospital is None else plan.settings.ledger.hospital_rpc[hospital])


def _read(node: Node, address: str, function: str, *arguments: object) -> Any:
    try:
        return abi.decode_answer(function, node.call(address, abi.encode_call(function, *arguments)))
    except EncodingError:
        raise LedgerError(f"The ledger cannot look up {arguments!r:.80}: a value is out of range.") from None
    except DecodingError:
        raise LedgerError(f"The chain at {node} has no study at {address}. Check ledger.rpc.") from None


def _created_earlier(node: Node, terms: Terms, identity: Identity) -> str | None:
    sent = int(node.ask("eth_getTransactionCount", identity.address, "latest"), 16)
    for nonce in range(max(0, sent - RESUME_DEPTH), sent):
        address = created_address(identity.address, nonce)
        try:
            if node.call(address, abi.encode_call("study")) == terms.study:
                return address
        except NodeError:
            continue  # Some other contract.
    return None
