"""The type that owns how sites' values travel and add up.

The site's methods take its secrets as an argument. The coordinator has none to pass, and cannot import their class.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, Protocol

import numpy as np
from numpy.typing import NDArray

from fedward_core.encoding import Encoding
from fedward_core.he.packing import Width
from fedward_core.he.wire import Bytes
from fedward_core.plan import Member, Plan
from fedward_core.versions import RoundTerms


class HeldKey(Protocol):
    """A group's key, as a site holds it."""

    @property
    def tag_key(self) -> bytes: ...

    def encrypt(
        self,
        values: NDArray[np.integer],
        width: Width,
        *,
        bound: int,
        masks: Iterator[NDArray[np.uint64]] | None,
    ) -> bytes: ...

    def decrypt(self, ciphertext: Bytes) -> NDArray[np.int64]: ...

    def lock(self, carry: bytes, context: bytes) -> bytes: ...

    def unlock(self, locked: bytes, context: bytes) -> bytes: ...


class HeldKeys(Protocol):
    """A site's group keys, by epoch."""

    def __getitem__(self, epoch: int, /) -> HeldKey: ...


class RunningSum(Protocol):
    """The coordinator's sum so far. An update that it refuses leaves it as it was."""

    def add(self, payload: Bytes, weight: int) -> None: ...

    def finish(self) -> bytes: ...


@dataclass(frozen=True)
class Aggregation(ABC):
    plan: Plan

    needs_group_key: ClassVar[bool]
    rounds_to_integers: ClassVar[bool]
    fixes_members: ClassVar[bool] = False
    """Whether a round's sites are named beforehand, and its sum exists only if all of them answer."""

    @classmethod
    @abstractmethod
    def applies_to(cls, plan: Plan) -> bool: ...

    # At a site

    @abstractmethod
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
        """The payload of a site's update. Values that still lack noise are refused unless they are hidden."""

    @abstractmethod
    def open(
        self,
        payload: Bytes,
        encoding: Encoding,
        terms: RoundTerms,
        sites: Sequence[Member],
        *,
        keys: HeldKeys,
    ) -> np.ndarray:
        """The sum of the values of `sites`. Raises IntegrityError if the payload cannot be that."""

    @abstractmethod
    def lock(self, carry: bytes, terms: RoundTerms, *, keys: HeldKeys) -> bytes:
        """The round's starting state as it travels. Equal states give equal bytes."""

    @abstractmethod
    def unlock(self, locked: bytes, terms: RoundTerms, *, keys: HeldKeys) -> bytes: ...

    # At the coordinator

    def key_id(self, payload: Bytes) -> bytes:
        """What names the key that a payload is under. Only payloads under one key can be added."""
        return b""

    @abstractmethod
    def new_sum(self, encoding: Encoding) -> RunningSum: ...

    @abstractmethod
    def sizes(self, encoding: Encoding) -> tuple[int, int]:
        """About how many bytes an update's payload has, and a sum's."""
