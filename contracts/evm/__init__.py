"""The one adapter to py-evm's internals: its interpreter, run over a flat dictionary.

py-evm's own tries and blocks would cost more time than the contract does.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from eth.vm.execution_context import ExecutionContext
from eth.vm.forks.shanghai import ShanghaiState
from eth.vm.message import Message
from eth.vm.transaction_context import BaseTransactionContext
from eth_hash.auto import keccak
from eth_typing import Address, BlockNumber, Hash32

from contracts.abi import Log, from_hex, to_hex
from contracts.evm.shortcuts import ShortcutComputation
from contracts.transaction import MAX_GAS, Transaction, created_address

State = dict[str, str]
"""From `ADDRESS:FIELD` to its value in hex. A field is `nonce`, `balance`, `code` or a storage slot."""


@dataclass(frozen=True)
class Execution:
    """What running one transaction did."""

    succeeded: bool
    output: bytes
    gas_used: int
    logs: tuple[Log, ...]
    writes: State
    reads: Mapping[str, str | None] | None = None
    """All of the state that it depended on. None if it also depended on the time or the block."""

    def holds_in(self, state: State) -> bool:
        """Whether the same transaction would do the same in `state`."""
        return self.reads is not None and all(state.get(key) == value for key, value in self.reads.items())


def read(state: State, address: str, field: str) -> str:
    """One field of an account in hex, or empty if it was never set."""
    return state.get(_key(from_hex(address), field), "")


def execute(state: State, transaction: Transaction, *, sender: str, block: int, timestamp: int) -> Execution:
    """Run `transaction` free of charge, leaving `state` as it is. A new contract's pool is minted."""
    accounts = _Accounts(state)
    context = ExecutionContext(
        Address(bytes(20)), timestamp, BlockNumber(block), 0, Hash32(bytes(32)), MAX_GAS, (), 0, 0
    )
    world = _World(accounts, context)
    origin = Address(from_hex(sender))
    data = transaction.data
    creates = not transaction.to
    target = Address(transaction.to or from_hex(created_address(sender, transaction.nonce)))
    # What Ethereum charges before any code runs: for the transaction, for a creation, and for each byte.
    intrinsic = 21_000 + 32_000 * creates + 16 * len(data) - 12 * data.count(0)
    if not intrinsic <= transaction.gas <= MAX_GAS:
        return Execution(False, b"", 0, (), {})
    accounts.increment_nonce(origin)
    accounts.warm |= {origin, target}
    if creates:
        world.delta_balance(origin, transaction.value)
    if transaction.value > accounts.get_balance(origin):
        return Execution(False, b"", 0, (), {})
    message = Message(
        gas=transaction.gas - intrinsic,
        to=Address(transaction.to),
        sender=origin,
        value=transaction.value,
        data=b"" if creates else data,
        code=data if creates else accounts.get_code(target),
        create_address=target,
    )
    machine = world.computation_class
    apply = machine.apply_create_message if creates else machine.apply_message
    result = apply(world, message, BaseTransactionContext(0, origin))
    used = transaction.gas - result.get_gas_remaining()
    logs = tuple(
        Log(to_hex(address), tuple(f"0x{topic:064x}" for topic in topics), to_hex(content))
        for address, topics, content in result.get_log_entries()
    )
    used -= min(result.get_gas_refund(), used // 5)
    return Execution(
        result.is_success,
        result.output,
        used,
        logs,
        accounts.writes,
        None if world.used_block else accounts.reads,
    )


def _key(address: bytes, field: str | int) -> str:
    return f"{address.hex()}:{field}"


class _Accounts:
    """What the interpreter asks of py-evm's account database, for one transaction."""

    state_root = b""

    def __init__(self, state: State) -> None:
        self.state = state
        self.writes: State = {}
        self.reads: dict[str, str | None] = {}
        self.warm: set[object] = set()

    def get_storage(self, address: bytes, slot: int | str, from_journal: bool = True) -> int:
        key = _key(address, slot)
        return int((from_journal and self.writes.get(key)) or self._read(key) or "0", 16)

    def set_storage(self, address: bytes, slot: int | str, value: int) -> None:
        self.writes[_key(address, slot)] = f"{value:x}"

    def get_balance(self, address: bytes) -> int:
        return self.get_storage(address, "balance")

    def set_balance(self, address: bytes, balance: int) -> None:
        self.set_storage(address, "balance", balance)

    def get_nonce(self, address: bytes) -> int:
        return self.get_storage(address, "nonce")

    def increment_nonce(self, address: bytes) -> None:
        self.set_storage(address, "nonce", self.get_nonce(address) + 1)

    def get_code(self, address: bytes) -> bytes:
        key = _key(address, "code")
        return _code_from(self.writes.get(key) or self._read(key) or "")

    def set_code(self, address: bytes, code: bytes) -> None:
        self.writes[_key(address, "code")] = code.hex()

    def get_code_hash(self, address: bytes) -> bytes:
        return keccak(self.get_code(address))

    def account_has_code_or_nonce(self, address: bytes) -> bool:
        return bool(self.get_nonce(address) or self.get_code(address))

    def account_exists(self, address: bytes) -> bool:
        return self.account_has_code_or_nonce(address) or self.get_balance(address) > 0

    def account_is_empty(self, address: bytes) -> bool:
        return not self.account_exists(address)

    def touch_account(self, address: bytes) -> None:
        """An empty account and a missing one are the same here."""

    def is_address_warm(self, address: bytes) -> bool:
        return address in self.warm

    def mark_address_warm(self, address: bytes) -> None:
        self.warm.add(address)

    def is_storage_warm(self, address: bytes, slot: int) -> bool:
        return (address, slot) in self.warm

    def mark_storage_warm(self, address: bytes, slot: int) -> None:
        self.warm.add((address, slot))

    def record(self) -> tuple[State, set[object]]:
        return dict(self.writes), set(self.warm)

    def discard(self, checkpoint: tuple[State, set[object]]) -> None:
        self.writes, self.warm = checkpoint

    def commit(self, checkpoint: object) -> None:
        """The writes are already in place."""

    def _read(self, key: str) -> str | None:
        value = self.reads[key] = self.state.get(key)
        return value


@lru_cache(maxsize=32)
def _code_from(text: str) -> bytes:
    return bytes.fromhex(text)


class _World(ShanghaiState):
    """py-evm's state, without a database behind it."""

    computation_class = ShortcutComputation  # type: ignore[assignment]

    def __init__(self, accounts: Any, context: ExecutionContext) -> None:
        self._account_db = accounts
        self.execution_context = context
        self.used_block = False

    @property
    def timestamp(self) -> int:
        self.used_block = True
        return super().timestamp

    @property
    def block_number(self) -> BlockNumber:
        self.used_block = True
        return super().block_number
