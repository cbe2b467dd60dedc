"""Updates as BFV ciphertexts under the group's key, with a tag by which sites check the sum."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from fedward_core.aggregation.base import Aggregation, HeldKey, HeldKeys
from fedward_core.encoding import Encoding, weight_of
from fedward_core.errors import IntegrityError, PolicyError
from fedward_core.he import tags, wire
from fedward_core.he.coordinator import EncryptedSum
from fedward_core.he.packing import DEGREE, magnitude
from fedward_core.plan import Member, Plan
from fedward_core.versions import RoundTerms


class CiphertextSum:
    """A running sum that takes an upload only with the size and bound that the plan gives its site."""

    def __init__(self, encoding: Encoding, length: int) -> None:
        self._encoding = encoding
        self._length = length
        self._total: EncryptedSum | None = None

    def add(self, payload: wire.Bytes, weight: int) -> None:
        header = wire.read_header(payload)
        if header.bound != self._encoding.bound(weight) or 4 * self._length > len(payload):
            raise IntegrityError("Its size or bound is not the one that the plan gives its site.")
        total = self._total or EncryptedSum(self._length, self._encoding.width)
        total.add(payload)
        self._total = total

    def finish(self) -> bytes:
        """The coordinator's noise exists only here. It is never stored, logged or drawn twice for one sum."""
        assert self._total is not None
        if (noise := self._encoding.coordinators_noise()) is not None:
            self._total.add_plain(noise)
        return self._total.to_bytes()


class BfvAggregation(Aggregation):
    needs_group_key = True
    rounds_to_integers = True

    @classmethod
    def applies_to(cls, plan: Plan) -> bool:
        return plan.settings.encryption.enabled

    def pack(
        self,
        values: np.ndarray,
        encoding: Encoding,
        terms: RoundTerms,
        member: Member,
        *,
        keys: HeldKeys,
        pair_secrets: Mapping[str, bytes],
    ) -> bytes:
        key, weight = keys[terms.key_epoch], weight_of(self.plan, member)
        masks = self._masks(encoding, terms, member, pair_secrets)
        integers = encoding.encode(values, site=member.name, weight=weight, spare=self._tag_length(encoding))
        if self._tag_length(encoding):
            tagger = _tagger(key, encoding, terms)
            integers[encoding.length :] = tagger.tag(integers[: encoding.length], member.name)
        return key.encrypt(integers, encoding.width, bound=encoding.bound(weight), masks=masks)

    def open(
        self,
        payload: wire.Bytes,
        encoding: Encoding,
        terms: RoundTerms,
        sites: Sequence[Member],
        *,
        keys: HeldKeys,
    ) -> np.ndarray:
        key, header = keys[terms.key_epoch], wire.read_header(payload)
        if (header.length, header.width) != (encoding.length + self._tag_length(encoding), encoding.width):
            raise IntegrityError("Its ciphertext has another size than it states.")
        integers, tag = np.split(key.decrypt(payload), [encoding.length])
        if len(tag) and not _tagger(key, encoding, terms).fits(integers, tag, (site.name for site in sites)):
            raise IntegrityError("It is not the sum of just the updates that the ledger lists.")
        if magnitude(integers) > encoding.bound_of_sum([weight_of(self.plan, site) for site in sites]):
            raise IntegrityError("It holds a value beyond what its sites may send.")
        return encoding.dequantise(integers, overwrite=True)

    def lock(self, carry: bytes, terms: RoundTerms, *, keys: HeldKeys) -> bytes:
        return keys[terms.key_epoch].lock(carry, terms.to_bytes())

    def unlock(self, locked: bytes, terms: RoundTerms, *, keys: HeldKeys) -> bytes:
        return keys[terms.key_epoch].unlock(locked, terms.to_bytes())

    def key_id(self, payload: wire.Bytes) -> bytes:
        return wire.read_header(payload).key_id

    def new_sum(self, encoding: Encoding) -> CiphertextSum:
        return CiphertextSum(encoding, encoding.length + self._tag_length(encoding))

    def sizes(self, encoding: Encoding) -> tuple[int, int]:
        bodies = wire.WORD.itemsize * encoding.width.coefficients(encoding.length)
        return bodies, bodies + wire.WORD.itemsize * DEGREE * encoding.width.blocks(encoding.length)

    def _masks(
        self, encoding: Encoding, terms: RoundTerms, member: Member, pair_secrets: Mapping[str, bytes]
    ) -> Iterator[NDArray[np.uint64]] | None:
        if encoding.noise and not encoding.noise.by_coordinator:
            raise PolicyError("Values with only a part of their noise never leave a site unmasked.")
        return None

    def _tag_length(self, encoding: Encoding) -> int:
        """Sites cannot tell the coordinator's noise from tampering, so such sums have no tag."""
        by_coordinator = encoding.noise is not None and encoding.noise.by_coordinator
        return tags.LIMBS if self.plan.has_tags and not by_coordinator else 0


def _tagger(key: HeldKey, encoding: Encoding, terms: RoundTerms) -> tags.Tagger:
    return tags.Tagger(key.tag_key, b"%d %s" % (encoding.length, terms.to_bytes()), encoding.width)
