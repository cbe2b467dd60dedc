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
from contracts.journal import MinedBlock, read_blocks
from contracts.node import Node
from contracts.terms import Deployment, Location
from contracts.transaction import Transaction, sign, signer_of
from fedward_core.errors import IntegrityError, LedgerError
from fedward_core.files import is_present, write_atomically
from fedward_core.folders import RunFolder
from fedward_core.identity import Identity
from fedward_core.plan import Plan
from fedward_core.schema import Schema

MAX_EVIDENCE_BYTES = 2 << 30
"""The limit once unpacked, which is room for over a million records."""


class SignedRecord(Schema):
    """One signed transaction, with its block and the events that it caused."""

    block: int
    block_hash: str
    timestamp: int
    raw: str
    """The signed transaction."""
    logs: tuple[Log, ...]


Chains = dict[str | None, tuple[SignedRecord, ...]]
"""By hospital, with None for the consortium."""


class Evidence(Schema):
    """The self-contained export: on disk, gzip of the exporter's signature, a newline and this as JSON."""

    format: Literal[1] = 1
    study: str
    deployment: Deployment
    consortium: tuple[SignedRecord, ...]
    hospitals: dict[str, tuple[SignedRecord, ...]]

    @property
    def chains(self) -> Chains:
        """The records of each chain."""
        return {None: self.consortium} | self.hospitals

    def save(self, path: Path, identity: Identity) -> None:
        """Write the export, signed by `identity`."""
        content = self.model_dump_json().encode()
        signature = sign(identity, _signed_hash(content)).hex().encode()
        write_atomically(path, gzip.compress(signature + b"\n" + content, compresslevel=3, mtime=0))

    @classmethod
    def load(cls, path: Path, plan: Plan) -> Self:
        """Read an export, and check that a party of `plan` signed it."""
        try:
            with gzip.open(path) as file:
                signature = file.readline(256)
                content = bytearray()
                while len(content) < MAX_EVIDENCE_BYTES and (part := file.read(1 << 20)):
                    content += part
            signer = signer_of(bytes.fromhex(signature.decode()), _signed_hash(content))
            evidence = cls.model_validate_json(content)
        except OSError, EOFError, ValueError, zlib.error, IntegrityError:
            raise IntegrityError(f"{path} was altered or cut off. Export it from the chain again.") from None
        if evidence.study != plan.study_id:
            raise IntegrityError(f"{path} is of another plan: plan.json was altered, or is another study's.")
        if signer not in {party.address for party in (plan.coordinator, *plan.members)}:
            raise IntegrityError(f"{path} was altered: its ledger entries are not what a party signed.")
        if not evidence.hospitals.keys() <= plan.settings.ledger.hospital_rpc.keys():
            raise IntegrityError(f"{path} was altered: it holds a chain that the plan does not name.")
        return evidence


def load_records(run: RunFolder, plan: Plan) -> Chains:
    """The evidence, brought up to date from the embedded chain where the run has one."""
    evidence = run.evidence_file
    chains = Evidence.load(evidence, plan).chains if is_present(evidence) else {}
    if is_present(run.chain / JOURNAL):
        later = records_in(read_blocks(run.chain), Deployment.load(run.ledger_file).consortium)
        check_extends(later, chains.get(None, ()), str(run.chain), evidence.name)
        chains[None] = later
    if not chains.get(None):
        raise IntegrityError(
            f"{run.path} has no ledger records in {evidence.name} or {run.chain.name}/. Restore either."
        )
    for chain in terms.chains_of(plan):
        if records := chains.get(chain.hospital):
            chain.check_creation(Transaction.decode(from_hex(records[0].raw)))
    return chains


def check_extends(
    chain: tuple[SignedRecord, ...], copy: tuple[SignedRecord, ...], source: str, copy_source: str
) -> None:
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


def records_in(blocks: Iterable[MinedBlock], location: Location) -> tuple[SignedRecord, ...]:
    """One contract's records among an embedded chain's blocks."""
    return tuple(
        SignedRecord(
            block=block.number, block_hash=block.hash, timestamp=block.timestamp, raw=block.raw, logs=logs
        )
        for block in blocks
        if (logs := tuple(log for log in block.logs if log.address == location.address))
    )


def records_at(node: Node, location: Location) -> tuple[SignedRecord, ...]:
    """One contract's records, fetched from a node."""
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
        record = SignedRecord(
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
