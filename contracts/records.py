"""A study's signed transactions with their events, from a node, an embedded chain or the evidence."""

import gzip
import itertools
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Literal, Self

from eth_hash.auto import keccak

from contracts import terms
from contracts.abi import Log, from_hex, to_hex
from contracts.journal import FILE as JOURNAL
from contracts.journal import Block, read_blocks
from contracts.node import Node
from contracts.terms import Deployment, Location
from contracts.transaction import Transaction, sign, signer_of
from fedward_core.errors import IntegrityError, LedgerError
from fedward_core.files import write_atomically
from fedward_core.identity import Identity
from fedward_core.plan import Plan
from fedward_core.schema import Schema

EVIDENCE = "evidence.gz"
CHAIN = "chain"
MAX_EVIDENCE_BYTES = 2 << 30
"""Unpacked: over a million records."""


class Record(Schema):
    block: int
    block_hash: str
    timestamp: int
    raw: str
    """The signed transaction."""
    logs: tuple[Log, ...]


Chains = dict[str | None, tuple[Record, ...]]
"""By hospital, with None for the consortium."""


class Evidence(Schema):
    """The self-contained export: on disk, gzip of the exporter's signature, a newline and this as JSON."""

    format: Literal[1] = 1
    study: str
    deployment: Deployment
    consortium: tuple[Record, ...]
    hospitals: dict[str, tuple[Record, ...]]

    @property
    def chains(self) -> Chains:
        return {None: self.consortium} | self.hospitals

    def save(self, path: Path, identity: Identity) -> None:
        content = self.model_dump_json().encode()
        signature = sign(identity, _signed_hash(content)).hex().encode()
        write_atomically(path, gzip.compress(signature + b"\n" + content, compresslevel=3, mtime=0))

    @classmethod
    def load(cls, path: Path, plan: Plan) -> Self:
        try:
            with gzip.open(path) as file:
                signature, content = file.readline(256), bytearray()
                while len(content) < MAX_EVIDENCE_BYTES and (part := file.read(1 << 20)):
                    content += part
            signer = signer_of(bytes.fromhex(signature.decode()), _signed_hash(content))
            evidence = cls.model_validate_json(content)
        except (OSError, EOFError, ValueError, zlib.error, IntegrityError):
            raise IntegrityError(f"{path} was altered or cut off. Export it from the chain again.") from None
        if evidence.study != plan.study_id:
            raise IntegrityError(f"{path} is of another plan: plan.json was altered, or is another study's.")
        if signer not in {party.address for party in (plan.coordinator, *plan.members)}:
            raise IntegrityError(f"{path} was altered: its ledger entries are not what a party signed.")
        if not evidence.hospitals.keys() <= plan.settings.ledger.hospital_rpc.keys():
            raise IntegrityError(f"{path} was altered: it holds a chain that the plan does not name.")
        return evidence


def load_records(run: Path, plan: Plan) -> Chains:
    """The evidence, brought up to date from the embedded chain where the run has one."""
    chains = Evidence.load(run / EVIDENCE, plan).chains if (run / EVIDENCE).exists() else {}
    if (run / CHAIN / JOURNAL).exists():
        later = records_in(read_blocks(run / CHAIN), Deployment.load(run / terms.FILE).consortium)
        check_extends(later, chains.get(None, ()), str(run / CHAIN), EVIDENCE)
        chains[None] = later
    if not chains.get(None):
        raise IntegrityError(f"{run} has no ledger records in {EVIDENCE} or {CHAIN}/. Restore either.")
    for chain in terms.chains_of(plan):
        if records := chains.get(chain.hospital):
            chain.check_creation(Transaction.decode(from_hex(records[0].raw)))
    return chains


def check_extends(chain: tuple[Record, ...], copy: tuple[Record, ...], source: str, copy_source: str) -> None:
    """A chain may go on after its export, with claims and revocations, but must hold all of it."""
    for ours, theirs in zip(chain, copy, strict=False):
        if ours != theirs:
            raise IntegrityError(
                f"The ledger entry in block {ours.block} differs between {source} and {copy_source}."
            )
    if len(chain) < len(copy):
        raise IntegrityError(
            f"The end of {source} is cut off: {copy_source} has {len(copy)} records, and it {len(chain)}."
        )


def records_in(blocks: Iterable[Block], location: Location) -> tuple[Record, ...]:
    return tuple(
        Record(block=block.number, block_hash=block.hash, timestamp=block.timestamp, raw=block.raw, logs=logs)
        for block in blocks
        if (logs := tuple(log for log in block.logs if log.address == location.address))
    )


def records_at(node: Node, location: Location) -> tuple[Record, ...]:
    found = list(node.logs(location.address, location.first_block))
    numbers = sorted({number for number, _, _ in found})
    fetched = node.ask_all([("eth_getBlockByNumber", [hex(number), True]) for number in numbers])
    blocks = dict(zip(numbers, fetched, strict=True))
    sent = {fields["hash"]: fields for block in fetched for fields in block["transactions"]}
    records = []
    for (number, name), logs in itertools.groupby(found, key=lambda each: each[:2]):
        transaction = Transaction.from_rpc(sent[name])
        if transaction.hash != name:
            raise LedgerError(f"{name} is not a legacy transaction, the only kind that fedward can export.")
        record = Record(
            block=number,
            block_hash=blocks[number]["hash"],
            timestamp=int(blocks[number]["timestamp"], 16),
            raw=to_hex(transaction.raw),
            logs=tuple(log for _, _, log in logs),
        )
        records.append(record)
    return tuple(records)


def _signed_hash(content: bytes | bytearray) -> bytes:
    return keccak(b"\x19fedward evidence\n" + content)  # No transaction starts with 0x19 (EIP-191).
