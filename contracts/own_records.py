"""What a site itself has signed on a chain, by which it notices that its home is an old backup."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from contracts import abi
from contracts.node import Node
from contracts.terms import UNBOUNDED
from contracts.transaction import Transaction


@dataclass
class OwnRecords:
    """One site's records in one study. A node cannot invent them but can hide some, so they are a lower bound."""

    registered: bool = False
    withdrawn: bool = False
    updates: dict[int, str] = field(default_factory=dict)
    """The digest of the site's update, by round."""
    counts_posted: bool = False
    epsilon: float = 0.0
    """The most that the site recorded as spent, rounded up to millionths. Infinite if privacy was off."""

    def add(self, function: str, arguments: tuple[Any, ...]) -> None:
        """Take in one call of the contract that the site signed."""
        self.registered |= function == "register"
        self.withdrawn |= function == "withdraw"
        self.counts_posted |= function == "postCounts"
        if function == "postUpdate":
            _, _, round_, digest, _, _ = arguments
            self.updates[round_] = digest.hex()
        if function in ("postUpdate", "postCounts", "postEpsilon"):
            spent = arguments[-1]
            self.epsilon = max(self.epsilon, float("inf") if spent == UNBOUNDED else spent / 1e6)


def own_records(rpc: str, address: str, first_block: int = 0) -> dict[str, OwnRecords]:
    """What `address` signed in every study on the chain, by study id. It needs no plan."""
    studies: dict[str, OwnRecords] = defaultdict(OwnRecords)
    for function, arguments in signed_calls(Node(rpc), address, None, first_block):
        studies[arguments[0].hex()].add(function, arguments)
    return dict(studies)


def signed_calls(
    node: Node, address: str, contract: str | None, first_block: int
) -> Iterator[tuple[str, tuple[Any, ...]]]:
    """The site's registrations, releases and withdrawals, on one contract or on any.

    Events only say where to look. What counts is the transaction, and only if the site signed it.
    """
    events = list(map(abi.topic_of, ("Registered", "Removed", "Spent")))
    about_site = [abi.to_hex(abi.from_hex(address).rjust(32, b"\0"))]
    hashes = dict.fromkeys(found for _, found, _ in node.logs(contract, first_block, [events, about_site]))
    for fields in filter(None, node.ask_all([("eth_getTransactionByHash", [each]) for each in hashes])):
        sent = Transaction.from_rpc(fields)
        if sent.v >= 35 and sent.sender == address and sent.to and contract in (None, sent.contract):
            yield abi.decode_call(sent.data)
