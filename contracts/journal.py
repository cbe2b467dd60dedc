"""The embedded chain on disk: one line per block, `HASH JSON`, where HASH is the Keccak-256 of the JSON."""

import os
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Literal

from eth_hash.auto import keccak
from pydantic import ValidationError

from contracts.abi import Log, from_hex, to_hex
from contracts.transaction import Transaction
from fedward_core.errors import IntegrityError
from fedward_core.schema import Schema

FILE = "journal"
CHAIN_ID = 0xFED


class MinedBlock(Schema):
    """One successful transaction and all that it did, so that reopening need not run it again."""

    format: Literal[1] = 1
    number: int
    parent: str
    """Random in block 0, so that no two chains share a block hash."""
    timestamp: int
    raw: str = ""
    """The signed transaction. Block 0 has none."""
    gas_used: int = 0
    logs: tuple[Log, ...] = ()
    writes: dict[str, str] = {}  # noqa: RUF012

    @cached_property
    def content(self) -> bytes:
        """The JSON that the block's hash covers."""
        return self.model_dump_json().encode()

    @cached_property
    def hash(self) -> str:
        """The block's hash. Through `parent` it covers all earlier blocks."""
        return to_hex(keccak(self.content))

    @cached_property
    def transaction(self) -> Transaction:
        """The block's transaction, decoded."""
        return Transaction.decode(from_hex(self.raw))

    @cached_property
    def transaction_hash(self) -> str:
        """The hash by which nodes look the transaction up."""
        return Transaction.hash_of(from_hex(self.raw))

    @property
    def line(self) -> bytes:
        """The block as the journal stores it."""
        return b"%s %s\n" % (self.hash.encode(), self.content)


def read_blocks(folder: Path) -> Iterator[MinedBlock]:
    """Every whole block, checked against its hash and parent. A half-written last line was never mined."""
    path = folder / FILE
    previous = None
    if not path.is_file():
        raise IntegrityError(f"{path} is missing. Restore it from a backup.")
    with path.open("rb") as file:
        for number, line in enumerate(file):
            if not line.endswith(b"\n"):
                return
            try:
                block = MinedBlock.model_validate_json(line.partition(b" ")[2])
            except ValidationError:
                block = None
            if block is None or block.line != line:
                raise IntegrityError(f"{path}: the ledger entry in block {number} was altered.")
            if block.number != number or (previous and block.parent != previous.hash):
                raise IntegrityError(
                    f"{path}: block {number} does not follow the one before. "
                    "Ledger entries were removed, rewritten or put out of order."
                )
            yield (previous := block)


class Journal:
    """Appends after the last whole block, over whatever a kill or a full disk left there."""

    def __init__(self, folder: Path) -> None:
        self._descriptor = os.open(folder / FILE, os.O_WRONLY)
        try:
            self.blocks = list(read_blocks(folder))
        except IntegrityError:
            self.close()
            raise
        self._end = sum(len(block.line) for block in self.blocks)

    def append(self, block: MinedBlock) -> None:
        """Add a block, and return once it is on disk."""
        os.ftruncate(self._descriptor, self._end)
        if os.pwrite(self._descriptor, block.line, self._end) < len(block.line):
            raise OSError("the disk is full")
        os.fsync(self._descriptor)
        self._end += len(block.line)
        self.blocks.append(block)

    def close(self) -> None:
        """Release the file."""
        os.close(self._descriptor)
