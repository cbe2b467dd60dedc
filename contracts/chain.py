"""The embedded chain's rules, and the standard JSON-RPC methods that it answers. None undoes a block."""

import secrets
import threading
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from contracts import evm, replay
from contracts.abi import from_hex, to_hex
from contracts.admission import Admission
from contracts.journal import CHAIN_ID, FILE, Journal, MinedBlock
from contracts.transaction import MAX_GAS, Transaction
from fedward_core.errors import FedwardError, LedgerError
from fedward_core.files import is_present, write_atomically

MAX_TRANSACTION_BYTES = 1 << 20
"""More than the gas of one transaction can pay to log."""
REMEMBERED_CALLS = 4096
MAX_REMEMBERED_BYTES = 1024


class RevertedError(LedgerError):
    """The contract refused a call, and `output` says why."""

    def __init__(self, output: bytes) -> None:
        super().__init__("execution reverted")
        self.output = output


class Chain:
    """Mines one block per transaction. One that would revert is refused instead, and leaves no trace."""

    def __init__(self, folder: Path, coordinator: str | None = None) -> None:
        if not is_present(folder / FILE):
            genesis = MinedBlock(number=0, parent=to_hex(secrets.token_bytes(32)), timestamp=int(time.time()))
            write_atomically(folder / FILE, genesis.line)
        self._journal = Journal(folder)
        self._blocks = self._journal.blocks
        self._admission = Admission(coordinator)
        self._state: evm.State = {}
        self._mined: dict[str, MinedBlock] = {}
        self._calls: dict[tuple[str, str, str], evm.Execution] = {}
        self._turn = threading.Lock()
        self._closed = False
        for block in self._blocks[1:]:
            self._apply(block, block.transaction)
        self._methods: Mapping[str, Callable[..., object]] = {
            "eth_chainId": lambda: hex(CHAIN_ID),
            "eth_gasPrice": lambda: "0x0",
            "eth_blockNumber": lambda: hex(len(self._blocks) - 1),
            "eth_getBalance": lambda address, _: hex(self._number(address, "balance")),
            "eth_getTransactionCount": lambda address, _: hex(self._number(address, "nonce")),
            "eth_getBlockByNumber": self._block,
            "eth_getTransactionByHash": self._transaction,
            "eth_getTransactionReceipt": self._receipt,
            "eth_getLogs": self._logs,
            "eth_call": self._call,
            "eth_sendRawTransaction": self._mine,
        }

    def answer(self, request: Any) -> dict[str, Any]:
        """The reply to one JSON-RPC request. Threads take turns."""
        reply = {"jsonrpc": "2.0", "id": request.get("id") if isinstance(request, dict) else None}
        with self._turn:
            if self._closed:
                raise ConnectionAbortedError
            try:
                if (method := self._methods.get(request["method"])) is None:
                    return reply | {"error": {"code": -32601, "message": "this chain has no such method"}}
                return reply | {"result": method(*request.get("params", ()))}
            except RevertedError as error:
                return reply | {"error": {"code": 3, "message": str(error), "data": to_hex(error.output)}}
            except (FedwardError, OSError) as error:
                return reply | {"error": {"code": -32000, "message": str(error)}}
            except Exception:  # Whatever malformed parameters raise, the chain goes on.
                return reply | {"error": {"code": -32602, "message": "invalid request"}}

    def close(self) -> None:
        """Finish the request in hand, and answer no more."""
        with self._turn:
            self._closed = True
            self._journal.close()

    def _mine(self, raw: str) -> str:
        if len(raw) > 2 * MAX_TRANSACTION_BYTES:
            raise LedgerError(f"the transaction is over {MAX_TRANSACTION_BYTES} bytes")
        transaction = Transaction.decode(from_hex(raw))
        if transaction.chain_id != CHAIN_ID:
            raise LedgerError("the transaction is signed for another chain")
        if transaction.nonce != (expected := self._number(transaction.sender, "nonce")):
            raise LedgerError(f"the nonce is {transaction.nonce}, not {expected}")
        self._admission.check_target(transaction)
        timestamp = self._now()
        outcome = self._run(transaction, transaction.sender, timestamp)
        block = MinedBlock(
            number=len(self._blocks),
            parent=self._blocks[-1].hash,
            timestamp=timestamp,
            raw=to_hex(transaction.raw),
            gas_used=outcome.gas_used,
            logs=outcome.logs,
            writes=outcome.writes,
        )
        self._admission.check_size(transaction, len(block.line))
        self._journal.append(block)
        self._apply(block, transaction)
        replay.note_mined(block)
        return transaction.hash

    def _call(self, call: Mapping[str, str], tag: str) -> str:
        if tag != "latest":
            raise LedgerError("only the latest state can be read")
        to = call["to"].lower()
        data = call["data"]
        sender = call.get("from", to_hex(bytes(20)))
        if not self._admission.may_run(to):
            return "0x"
        # Sites ask the same few things before every message.
        outcome = self._calls.get((to, data, sender))
        if outcome is None or not outcome.holds_in(self._state):
            outcome = self._run(
                Transaction(0, 0, MAX_GAS, from_hex(to), 0, from_hex(data)), sender, self._now()
            )
            if len(self._calls) >= REMEMBERED_CALLS:
                self._calls.clear()
            if len(data) + len(sender) <= MAX_REMEMBERED_BYTES:
                self._calls[to, data, sender] = outcome
        return to_hex(outcome.output)

    def _run(self, transaction: Transaction, sender: str, timestamp: int) -> evm.Execution:
        number = len(self._blocks)
        outcome = evm.execute(self._state, transaction, sender=sender, block=number, timestamp=timestamp)
        if not outcome.succeeded:
            raise RevertedError(outcome.output)
        return outcome

    def _apply(self, block: MinedBlock, transaction: Transaction) -> None:
        self._state.update(block.writes)
        self._mined[transaction.hash] = block
        self._admission.add(transaction, len(block.line))

    def _block(self, tag: str, full: bool) -> object:
        if (number := self._height(tag)) >= len(self._blocks):
            return None
        block = self._blocks[number]
        mined = [block.transaction_hash] if number else []
        return {
            "number": hex(number),
            "hash": block.hash,
            "parentHash": block.parent,
            "timestamp": hex(block.timestamp),
            "transactions": [self._transaction(each) for each in mined] if full else mined,
        }

    def _transaction(self, transaction_hash: str) -> object:
        block = self._mined.get(transaction_hash)
        return block and block.transaction.to_rpc() | _place_of(block)

    def _receipt(self, transaction_hash: str) -> object:
        block = self._mined.get(transaction_hash)
        if block is None:
            return None
        logs = [log._asdict() for log in block.logs]
        return {"status": "0x1", "gasUsed": hex(block.gas_used), "logs": logs} | _place_of(block)

    def _logs(self, query: Mapping[str, Any]) -> object:
        """Filters by address, and by a list of allowed values for each of the first topics."""
        topics = query.get("topics") or ()
        address = query.get("address", "").lower()
        return [
            log._asdict() | _place_of(block) | {"transactionHash": block.transaction_hash}
            for block in self._blocks[self._height(query["fromBlock"]) : self._height(query["toBlock"]) + 1]
            for log in block.logs
            if address in ("", log.address)
            and len(log.topics) >= len(topics)
            and all(
                not allowed or topic in allowed for topic, allowed in zip(log.topics, topics, strict=False)
            )
        ]

    def _number(self, address: str, field: str) -> int:
        return int(evm.read(self._state, address, field) or "0", 16)

    def _height(self, tag: str) -> int:
        return len(self._blocks) - 1 if tag == "latest" else abs(int(tag, 16))

    def _now(self) -> int:
        return max(int(time.time()), self._blocks[-1].timestamp)


def _place_of(block: MinedBlock) -> dict[str, str]:
    return {"blockNumber": hex(block.number), "blockHash": block.hash}
