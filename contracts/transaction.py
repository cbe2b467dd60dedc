"""Signed transactions, in the one form that fedward sends: legacy, bound to a chain id by EIP-155.

rlp and libsecp256k1 do the work. eth-account, which the tests compare this with, takes 0.3 s to import in every
process, and signs in pure Python.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import rlp
from eth_hash.auto import keccak
from rlp.sedes import Binary, List, big_endian_int, binary

from contracts.abi import from_hex, to_hex
from fedward_core import signatures
from fedward_core.errors import IntegrityError
from fedward_core.identity import Identity

MAX_GAS = 16_000_000
"""Under the 2^24 that EIP-7825 allows one transaction."""

_FORM = List(
    [*[big_endian_int] * 3, Binary.fixed_length(20, allow_empty=True), big_endian_int, binary]
    + [big_endian_int] * 3
)
_NUMBERS = {"nonce": "nonce", "gas_price": "gasPrice", "gas": "gas", "value": "value"} | {x: x for x in "vrs"}


@dataclass(frozen=True)
class Transaction:
    """The fields of a legacy transaction. `v`, `r` and `s` are its signature."""

    nonce: int
    gas_price: int
    gas: int
    to: bytes
    """Empty to create a contract."""
    value: int
    data: bytes
    v: int = 0
    r: int = 0
    s: int = 0

    @classmethod
    def decode(cls, raw: bytes) -> Self:
        """Read a transaction from its RLP bytes."""
        try:
            return cls(*rlp.decode(raw, _FORM))
        except rlp.RLPException:
            raise IntegrityError("The bytes are not a legacy transaction.") from None

    @classmethod
    def from_rpc(cls, fields: Mapping[str, str]) -> Self:
        """Read a transaction as a node describes it."""
        numbers = {ours: int(fields[theirs], 16) for ours, theirs in _NUMBERS.items()}
        return cls(to=from_hex(fields["to"] or ""), data=from_hex(fields["input"]), **numbers)

    def to_rpc(self) -> dict[str, str | None]:
        """Describe the transaction as a node would."""
        numbers = {theirs: hex(getattr(self, ours)) for ours, theirs in _NUMBERS.items()}
        to = to_hex(self.to) if self.to else None
        return numbers | {"hash": self.hash, "type": "0x0", "to": to, "input": to_hex(self.data)}

    def signed(self, identity: Identity, chain_id: int) -> Self:
        """A copy that `identity` has signed for one chain."""
        signature = sign(identity, self._signed_hash(chain_id))
        r = int.from_bytes(signature[:32])
        s = int.from_bytes(signature[32:64])
        return replace(self, v=35 + 2 * chain_id + signature[64], r=r, s=s)

    @cached_property
    def raw(self) -> bytes:
        """The RLP bytes that are sent to a node."""
        return self._encode(self.v, self.r, self.s)

    @cached_property
    def hash(self) -> str:
        """The hash by which nodes look it up."""
        return self.hash_of(self.raw)

    @staticmethod
    def hash_of(raw: bytes) -> str:
        """The hash of a transaction, from its bytes."""
        return to_hex(keccak(raw))

    @property
    def chain_id(self) -> int:
        """The chain that it was signed for."""
        return (self.v - 35) // 2

    @cached_property
    def sender(self) -> str:
        """The address that signed it."""
        if self.v < 35 or max(self.r, self.s) >> 256:
            raise IntegrityError("A transaction is not signed for one chain.")
        signature = self.r.to_bytes(32) + self.s.to_bytes(32) + bytes([(self.v - 35) % 2])
        return signer_of(signature, self._signed_hash(self.chain_id))

    @property
    def contract(self) -> str:
        """The contract that it calls or creates."""
        return to_hex(self.to) if self.to else created_address(self.sender, self.nonce)

    def _signed_hash(self, chain_id: int) -> bytes:
        return keccak(self._encode(chain_id, 0, 0))

    def _encode(self, *tail: int) -> bytes:
        fields = [self.nonce, self.gas_price, self.gas, self.to, self.value, self.data, *tail]
        return rlp.encode(fields, _FORM)


def sign(identity: Identity, digest: bytes) -> bytes:
    """A signature on a hash, from which the signer's address can be recovered."""
    return signatures.sign(identity.signing_key, digest)


def signer_of(signature: bytes, digest: bytes) -> str:
    """The address that signed a hash."""
    if address := signatures.signer(signature, digest):
        return address
    raise IntegrityError("A signature is not valid.")


def created_address(creator: str, nonce: int) -> str:
    """Where a contract stands that `creator` creates with this nonce."""
    return to_hex(keccak(rlp.encode([from_hex(creator), nonce]))[-20:])
