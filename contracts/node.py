"""A JSON-RPC node, reached through web3's provider.

web3's middleware is left out. It would cost round trips, and it refuses proof-of-authority headers.
"""

import itertools
import os
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from contracts.abi import Log, from_hex, to_hex
from contracts.transaction import Transaction
from fedward_core.errors import LedgerError, UnreachableError
from fedward_core.identity import Identity

if TYPE_CHECKING:
    from web3 import HTTPProvider

REACH_SECONDS = 30.0
"""How long a node may be away, as when it restarts."""
MINE_SECONDS = 180.0
LOG_WINDOW = 1000
"""Blocks per log query. Nodes cap the range."""
BATCH = 100

Request = tuple[str, Sequence[object]]


class NodeError(LedgerError):
    """The node answered with an error. `output` is what the contract reverted with, if it did."""

    def __init__(self, message: str, output: bytes | None = None) -> None:
        super().__init__(message)
        self.output = output


@dataclass(frozen=True)
class Node:
    url: str

    def __str__(self) -> str:
        return urlsplit(self.url).netloc.rpartition("@")[2]  # The rest may hold a password or token.

    def ask(self, method: str, *parameters: object) -> Any:
        return self.ask_all([(method, parameters)])[0]

    def ask_all(self, requests: Sequence[Request]) -> list[Any]:
        batches = (requests[start : start + BATCH] for start in range(0, len(requests), BATCH))
        return [self._result(reply) for batch in batches for reply in self._post(batch)]

    def call(self, to: str, data: bytes, sender: str | None = None) -> bytes:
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
        windows = [
            {"fromBlock": hex(start), "toBlock": hex(min(start + LOG_WINDOW - 1, last))}
            for start in range(first_block, last + 1, LOG_WINDOW)
        ]
        for log in itertools.chain(*self.ask_all([("eth_getLogs", [query | each]) for each in windows])):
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
        known, refusals = False, 0
        receipt_of: Request = ("eth_getTransactionReceipt", [transaction.hash])
        for pause in _pauses(deadline):
            refusal = None
            try:
                if not known:
                    self.ask("eth_sendRawTransaction", to_hex(transaction.raw))
            except NodeError as error:
                if error.output is not None:
                    raise
                refusal = error  # Nodes word these differently, so the state decides what it means.
            if receipt := self.ask_all([receipt_of])[0]:
                return receipt
            counts = [self.ask("eth_getTransactionCount", sender, tag) for tag in ("latest", "pending")]
            mined, pending = (int(count, 16) > transaction.nonce for count in counts)
            known = self.ask("eth_getTransactionByHash", transaction.hash) is not None
            if mined and not known:
                return None
            if refusal and not known and not pending and (refusals := refusals + 1) == 3:
                raise refusal
            time.sleep(pause)
        return None

    def _post(self, requests: Sequence[Request]) -> list[Any]:
        provider: Any = _provider(self.url, os.getpid())
        for pause in _pauses(time.monotonic() + REACH_SECONDS):
            try:
                replies = provider.make_batch_request(requests)
            except (OSError, ValueError):  # No connection, an HTTP error, or a reply that was cut short.
                time.sleep(pause)
                continue
            return replies if isinstance(replies, list) else [replies]
        raise UnreachableError(
            f"The ledger at {self} did not answer for {REACH_SECONDS:.0f} s. Start it, or check ledger.rpc."
        )

    def _result(self, reply: Any) -> Any:
        if "error" not in reply:
            return reply["result"]
        data = reply["error"].get("data")
        output = from_hex(data) if isinstance(data, str) and data.startswith("0x") else None
        raise NodeError(f"The node at {self} refused: {reply['error'].get('message')!s:.200}.", output)


@cache
def _provider(url: str, _process: int) -> "HTTPProvider":
    """One per node and process, to keep its connections open."""
    if (parts := urlsplit(url)).scheme not in ("http", "https"):
        raise LedgerError("A ledger's address starts with http:// or https://. Correct ledger.rpc.")
    # Importing web3 takes most of a second, which an offline reader should not pay.
    from requests import Session
    from web3 import HTTPProvider

    session = Session()
    # The environment's proxies are for other hosts, and looking them up slows every call.
    session.trust_env = parts.scheme == "https" or parts.hostname not in ("127.0.0.1", "localhost", "::1")
    return HTTPProvider(url, {"timeout": REACH_SECONDS, "allow_redirects": False}, session)


def _pauses(deadline: float) -> Iterator[float]:
    pause = 0.005
    while time.monotonic() < deadline:
        yield pause
        pause = min(2 * pause, 0.5)
