"""A JSON-RPC node: asking it, and having it mine a transaction exactly once."""

import itertools
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any
from urllib.parse import urlsplit

from contracts import transport
from contracts.abi import Log, from_hex, to_hex
from contracts.transaction import Transaction
from contracts.transport import Request
from fedward_core.errors import LedgerError, UnreachableError
from fedward_core.identity import Identity

REACH_SECONDS = 30.0
"""How long a node may be away, as when it restarts."""
MINE_SECONDS = 180.0
LOG_WINDOW = 1000
"""Blocks per log query. Nodes cap the range."""
BATCH = 100
STILL_INDEXING = "transaction indexing is in progress"
"""geth's error for a transaction that it cannot find yet, in place of the standard null."""
REMEDIES: dict[int, str] = {
    HTTPStatus.UNAUTHORIZED: "It wants a password or token. Correct those in ledger.rpc.",
    HTTPStatus.FORBIDDEN: "Ask its operator to allow this machine, and the host name in ledger.rpc "
    "(Besu's --host-allowlist, geth's --http.vhosts).",
    HTTPStatus.REQUEST_ENTITY_TOO_LARGE: "Ask its operator to allow requests of 1 MB.",
}


class NodeError(LedgerError):
    """The node answered with an error. `output` is what the contract reverted with, if it did."""

    def __init__(self, message: str, output: bytes | None = None) -> None:
        super().__init__(message)
        self.output = output


class _IndexingError(UnreachableError):
    """The node cannot look a transaction up yet."""


@dataclass(frozen=True)
class Node:
    """The node at `url`. It holds no state, so threads may share it."""

    url: str

    def __str__(self) -> str:
        return urlsplit(self.url).netloc.rpartition("@")[2]  # The rest may hold a password or token.

    def ask(self, method: str, *parameters: object) -> Any:
        """The result of one JSON-RPC method."""
        return self.ask_all([(method, parameters)])[0]

    def ask_all(self, requests: Sequence[Request]) -> list[Any]:
        """The results of several requests, in as few round trips as nodes allow."""
        batches = itertools.batched(requests, BATCH, strict=False)
        return [self._result(reply) for batch in batches for reply in self._post(batch)]

    def call(self, to: str, data: bytes, sender: str | None = None) -> bytes:
        """What the contract at `to` would answer. Nothing is recorded."""
        call = {"to": to, "data": to_hex(data)} | ({"from": sender} if sender else {})
        return from_hex(self.ask("eth_call", call, "latest"))

    def logs(
        self, address: str | None, first_block: int, topics: Sequence[Sequence[str]] = ()
    ) -> Iterator[tuple[int, str, Log]]:
        """Each event of one contract, or of any, with its block and transaction, oldest first.

        `topics` lists the values allowed for an event's first topic, then for its second, and so on.
        """
        last = int(self.ask("eth_blockNumber"), 16)
        query = {"topics": topics} | ({"address": address} if address else {})
        for start in range(first_block, last + 1, LOG_WINDOW):
            window = {"fromBlock": hex(start), "toBlock": hex(min(start + LOG_WINDOW - 1, last))}
            for log in self.ask("eth_getLogs", query | window):
                found = Log(log["address"].lower(), tuple(log["topics"]), log["data"])
                yield int(log["blockNumber"], 16), log["transactionHash"], found

    def send(
        self, identity: Identity, chain_id: int, *, to: str, data: bytes, gas: int, value: int = 0
    ) -> Transaction:
        """Have a transaction mined, and return it.

        It is signed anew only once another has taken its nonce, so two copies can never both be mined.
        """
        deadline = time.monotonic() + MINE_SECONDS
        while time.monotonic() < deadline:
            counting: Request = ("eth_getTransactionCount", [identity.address, "pending"])
            nonce, price = (int(each, 16) for each in self.ask_all([counting, ("eth_gasPrice", [])]))
            transaction = Transaction(nonce, price, gas, from_hex(to), value, data).signed(identity, chain_id)
            if receipt := self._mine(transaction, identity.address, deadline):
                if receipt["status"] != "0x1":
                    if to:
                        self.call(to, data, identity.address)  # A receipt gives no reason; this raises it.
                    raise NodeError(f"The transaction {transaction.hash} failed at {self}.")
                if to and not receipt["logs"]:  # A call to an empty address succeeds, and records nothing.
                    raise NodeError(f"The chain at {self} has no contract at {to}. Check ledger.rpc.")
                return transaction
        raise UnreachableError(
            f"The ledger at {self} mined no record in {MINE_SECONDS:.0f} s. Check that it is making blocks."
        )

    def _mine(self, transaction: Transaction, sender: str, deadline: float) -> dict[str, Any] | None:
        """The receipt, or None if the nonce went to another transaction or the time is up."""
        known = False
        refusals = 0
        for pause in _pauses(deadline):
            refusal = None
            try:
                if not known:
                    self.ask("eth_sendRawTransaction", to_hex(transaction.raw))
            except NodeError as error:
                if error.output is not None:
                    raise
                refusal = error  # Nodes word these differently, so the state decides what it means.
            if receipt := self._find("eth_getTransactionReceipt", transaction):
                return receipt
            counts = [self.ask("eth_getTransactionCount", sender, tag) for tag in ("latest", "pending")]
            mined, pending = (int(count, 16) > transaction.nonce for count in counts)
            found = self._find("eth_getTransactionByHash", transaction)
            known = bool(found)
            if mined and found is None:
                return None
            if refusal and not known and not pending and (refusals := refusals + 1) == 3:
                raise refusal
            time.sleep(pause)
        return None

    def _find(self, method: str, transaction: Transaction) -> dict[str, Any] | None:
        """None if the node does not have the transaction, and empty if it cannot tell yet."""
        try:
            return self.ask(method, transaction.hash)
        except _IndexingError:
            return {}

    def _post(self, requests: Sequence[Request]) -> list[Any]:
        for pause in _pauses(time.monotonic() + REACH_SECONDS):
            try:
                return transport.exchange(self.url, requests)
            except transport.RejectedError as error:
                remedy = REMEDIES.get(error.status, "Check that ledger.rpc is a node's JSON-RPC address.")
                raise LedgerError(
                    f"The ledger at {self} refused with HTTP {error.status}. {remedy}"
                ) from None
            except OSError, ValueError:  # No connection, a server's error, or a reply that was cut short.
                time.sleep(pause)
        raise UnreachableError(
            f"The ledger at {self} did not answer for {REACH_SECONDS:.0f} s. Start it, or check ledger.rpc."
        )

    def _result(self, reply: Any) -> Any:
        if "error" not in reply:
            return reply["result"]
        message = str(reply["error"].get("message"))
        if STILL_INDEXING in message:
            raise _IndexingError(f"The node at {self} is still indexing its transactions. Try again later.")
        data = reply["error"].get("data")
        output = from_hex(data) if isinstance(data, str) and data.startswith("0x") else None
        raise NodeError(f"The node at {self} refused: {message:.200}.", output)


def _pauses(deadline: float) -> Iterator[float]:
    pause = 0.005
    while time.monotonic() < deadline:
        yield pause
        pause = min(2 * pause, 0.5)
