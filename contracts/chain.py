"""The embedded chain's rules, and the standard JSON-RPC methods that it answers. None undoes a block."""

import secrets
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from contracts import evm
from contracts.abi import from_hex, to_hex
from contracts.journal import CHAIN_ID, FILE, Block, Journal
from contracts.transaction import MAX_GAS, Transaction
from fedward_core.errors import LedgerError
from fedward_core.files import write_atomically

MAX_TRANSACTION_BYTES = 1 << 20
"""More than the gas of one transaction can pay to log."""


class RevertedError(LedgerError):
    def __init__(self, output: bytes) -> None:
        super().__init__("execution reverted")
        self.output = output


class Chain:
    """Mines one block per transaction. One that would revert is refused instead, and leaves no trace."""

    def __init__(self, folder: Path) -> None:
        if not (folder / FILE).exists():
            genesis = Block(number=0, parent=to_hex(secrets.token_bytes(32)), timestamp=int(time.time()))
            write_atomically(folder / FILE, genesis.line)
        self.journal = Journal(folder)
        self._blocks = self.journal.blocks
        self._state: evm.State = {}
        self._mined: dict[str, Block] = {}
        for block in self._blocks[1:]:
            self._apply(block, Transaction.hash_of(from_hex(block.raw)))
        self.methods: Mapping[str, Callable[..., object]] = {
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

    def _mine(self, raw: str) -> str:
        if len(raw) > 2 * MAX_TRANSACTION_BYTES:
            raise LedgerError(f"the transaction is over {MAX_TRANSACTION_BYTES} bytes")
        transaction = Transaction.decode(from_hex(raw))
        if transaction.chain_id != CHAIN_ID:
            raise LedgerError("the transaction is signed for another chain")
        if transaction.nonce != (expected := self._number(transaction.sender, "nonce")):
            raise LedgerError(f"the nonce is {transaction.nonce}, not {expected}")
        if transaction.to and not evm.read(self._state, transaction.contract, "code"):
            raise LedgerError(f"there is no contract at {transaction.contract}")
        timestamp = self._now()
        outcome = self._run(transaction, transaction.sender, timestamp)
        block = Block(
            number=len(self._blocks),
            parent=self._blocks[-1].hash,
            timestamp=timestamp,
            raw=to_hex(transaction.raw),
            gas_used=outcome.gas_used,
            logs=outcome.logs,
            writes=outcome.writes,
        )
        self.journal.append(block)
        self._apply(block, transaction.hash)
        return transaction.hash

    def _call(self, call: Mapping[str, str], tag: str) -> str:
        if tag != "latest":
            raise LedgerError("only the latest state can be read")
        transaction = Transaction(0, 0, MAX_GAS, from_hex(call["to"]), 0, from_hex(call["data"]))
        return to_hex(self._run(transaction, call.get("from", to_hex(bytes(20))), self._now()).output)

    def _run(self, transaction: Transaction, sender: str, timestamp: int) -> evm.Outcome:
        number = len(self._blocks)
        outcome = evm.execute(self._state, transaction, sender=sender, block=number, timestamp=timestamp)
        if not outcome.succeeded:
            raise RevertedError(outcome.output)
        return outcome

    def _apply(self, block: Block, transaction_hash: str) -> None:
        self._state.update(block.writes)
        self._mined[transaction_hash] = block

    def _block(self, tag: str, full: bool) -> object:
        if (number := self._height(tag)) >= len(self._blocks):
            return None
        block = self._blocks[number]
        mined = [block.transaction.hash] if number else []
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
            log._asdict() | _place_of(block) | {"transactionHash": block.transaction.hash}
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


def _place_of(block: Block) -> dict[str, str]:
    return {"blockNumber": hex(block.number), "blockHash": block.hash}
