"""What a party remembers of the chains, so that it notices if they are rewritten."""

from typing import Annotated, Literal, Self

from pydantic import Field

from contracts import abi
from contracts.contract import Contract
from contracts.node import Node
from contracts.transport import Request
from fedward_core.errors import IntegrityError
from fedward_core.schema import Schema

Hash = Annotated[str, Field(pattern="^0x[0-9a-f]{64}$")]


class Mark(Schema):
    """The latest block that a party saw on one chain."""

    hospital: str | None
    """Whose chain; None for the consortium's."""
    block: Annotated[int, Field(ge=0)]
    hash: Hash
    trail: Hash
    """The contract's running hash of its records, against which an export is checked with no chain."""

    @classmethod
    def of(cls, contract: Contract) -> Self:
        """The chain's latest block, and the contract's running hash."""
        call = {"to": contract.location.address, "data": abi.to_hex(abi.encode_call("trail"))}
        requests: list[Request] = [
            ("eth_call", [call, "latest"]),
            ("eth_getBlockByNumber", ["latest", False]),
        ]
        trail, block = contract.node.ask_all(requests)
        if trail == "0x":
            raise IntegrityError(f"The chain at {contract.node} does not hold this study. Check ledger.rpc.")
        hospital = contract.terms.hospital
        return cls(hospital=hospital, block=int(block["number"], 16), hash=block["hash"], trail=trail)

    def require(self, found: str | None, source: str) -> None:
        """Raise IntegrityError unless `found`, the hash that `source` now has for this block, is unchanged."""
        if found != self.hash:
            change = "was rewritten" if found else "has its end cut off"
            raise IntegrityError(
                f"{source} {change}: it no longer holds remembered block {self.block} ({self.hash[:18]}…). "
                "Do not trust it, and tell the other hospitals."
            )

    def require_at(self, node: Node) -> None:
        """Raise IntegrityError unless the node still has this block."""
        block = node.ask("eth_getBlockByNumber", hex(self.block), False)
        self.require(block and block["hash"], f"The chain at {node}")


class Anchor(Schema):
    """The latest block that a party saw on each chain that it uses."""

    format: Literal[1] = 1
    marks: tuple[Mark, ...]
