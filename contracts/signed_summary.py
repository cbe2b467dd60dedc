"""The coordinator's signature on `summary.json`, which covers the claims that no ledger record can confirm."""

import json
from pathlib import Path

from eth_hash.auto import keccak

from contracts.transaction import sign, signer_of
from fedward_core.errors import IntegrityError
from fedward_core.folders import RunFolder
from fedward_core.identity import Identity
from fedward_core.summary import Summary


def save_signed(summary: Summary, run: Path, coordinator: Identity) -> None:
    """Write a run's summary. The audit refuses one that was written in any other way."""
    signature = sign(coordinator, _signed_hash(summary.model_dump_json()))
    summary.model_copy(update={"signature": signature.hex()}).save(run)


def is_signed_by(address: str, run: Path) -> bool:
    """Whether the run's summary holds just the values that `address` signed, however it is indented."""
    text = RunFolder(run).summary_file.read_bytes()
    try:
        return (
            signer_of(bytes.fromhex(json.loads(text).get("signature") or ""), _signed_hash(text)) == address
        )
    except IntegrityError, ValueError:
        return False


def _signed_hash(text: str | bytes) -> bytes:
    values = {key: value for key, value in json.loads(text).items() if key != "signature"}
    # No transaction starts with 0x19 (EIP-191).
    return keccak(b"\x19fedward summary\n" + json.dumps(values, sort_keys=True).encode())
