"""Runs signed records again on the shipped contract, so that the audit takes no event on trust.

The contract checks membership at the time, lineage and quorums. They are not written a second time here.
"""

from collections.abc import Sequence
from dataclasses import replace

from contracts import abi, evm
from contracts.journal import CHAIN_ID, MinedBlock
from contracts.records import SignedRecord
from contracts.terms import Location, Terms
from contracts.transaction import MAX_GAS, Transaction
from fedward_core.errors import IntegrityError

_MINED_HERE: set[str] = set()
"""The hashes of the blocks that this process mined itself."""
MAX_REMEMBERED_BLOCKS = 100_000


def note_mined(block: MinedBlock) -> None:
    """Spare an audit in this same process, such as a simulation's report, from running the block again."""
    if len(_MINED_HERE) < MAX_REMEMBERED_BLOCKS:
        _MINED_HERE.add(block.hash)


def replay_blocks(blocks: Sequence[MinedBlock], source: str) -> None:
    """Check that each block of an embedded chain holds exactly what its transaction does."""
    state: evm.State = {}
    for block in blocks[1:]:
        # A block's hash covers all earlier blocks, so it was run on exactly this state.
        if block.hash in _MINED_HERE:
            state.update(block.writes)
            continue
        where = f"{source}: the ledger entry in block {block.number}"
        transaction, sender = _signed(block.raw, CHAIN_ID, where)
        if transaction.nonce != int(evm.read(state, sender, "nonce") or "0", 16):
            raise IntegrityError(f"{where} was altered, repeated or put out of order.")
        outcome = evm.execute(
            state, transaction, sender=sender, block=block.number, timestamp=block.timestamp
        )
        found = outcome.logs, outcome.writes, outcome.gas_used
        _require(outcome, found == (block.logs, block.writes, block.gas_used), where)
        state.update(outcome.writes)


def check_origin(records: Sequence[SignedRecord], terms: Terms, location: Location) -> None:
    """Check that the first record creates the contract on `terms`, where `location` says it is."""
    creation = Transaction.decode(abi.from_hex(records[0].raw)) if records else None
    terms.check_creation(creation)
    found = creation and (creation.chain_id, creation.contract, records[0].block)
    if found != (location.chain_id, location.address, location.first_block):
        raise IntegrityError(f"ledger.json was altered: it does not locate the contract on {terms.title}.")


def replay_records(records: Sequence[SignedRecord], location: Location, source: str) -> None:
    """Check that each of one contract's records, from any chain, holds exactly what its transaction does.

    A sender's nonces must rise, but may skip: its other transactions are not among the records.
    """
    state: evm.State = {}
    nonces: dict[str, int] = {}
    reached = 0
    for record in records:
        where = f"{source}: the ledger entry in block {record.block}"
        transaction, sender = _signed(record.raw, location.chain_id, where)
        if transaction.contract != location.address:
            raise IntegrityError(f"{where} was altered, or was not sent straight to this study's contract.")
        if transaction.nonce <= nonces.get(sender, -1) or record.block < reached:
            raise IntegrityError(f"{where} was repeated or put out of order.")
        nonces[sender] = transaction.nonce
        reached = record.block
        unlimited = replace(transaction, gas=MAX_GAS)  # Other chains price gas by other rules.
        outcome = evm.execute(state, unlimited, sender=sender, block=record.block, timestamp=record.timestamp)
        _require(outcome, outcome.logs == record.logs, where)
        state.update(outcome.writes)


def _signed(raw: str, chain_id: int, where: str) -> tuple[Transaction, str]:
    try:
        transaction = Transaction.decode(abi.from_hex(raw))
        if transaction.chain_id == chain_id:
            return transaction, transaction.sender
    except IntegrityError, ValueError:
        pass
    raise IntegrityError(f"{where} was altered: it is not a transaction signed for this chain.")


def _require(outcome: evm.Execution, matches: bool, where: str) -> None:
    if not outcome.succeeded:
        reason = abi.REFUSALS.get(abi.refusal_in(outcome.output) or "", "it fails")
        raise IntegrityError(f"{where} was altered or put out of order. The contract refuses it: {reason}.")
    if not matches:
        raise IntegrityError(
            f"{where} is not what its signed transaction does. It was altered, or the order of entries was."
        )
