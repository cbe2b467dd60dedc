"""Updates in the clear, for a hospital's own SuperLink and for baselines."""

from collections.abc import Mapping, Sequence

import numpy as np

from fedward_core.aggregation.base import Aggregation, HeldKeys
from fedward_core.encoding import Encoding
from fedward_core.errors import IntegrityError, PolicyError, RangeError
from fedward_core.he.wire import Bytes
from fedward_core.plan import Member, Plan
from fedward_core.versions import RoundTerms


class PlainSum:
    def __init__(self, encoding: Encoding) -> None:
        self._count = encoding.length
        self._total: np.ndarray | None = None

    def add(self, payload: Bytes, weight: int) -> None:
        values = _floats(payload, self._count)
        if self._total is None:  # Only now is the length known to be true.
            self._total = np.zeros(self._count)
        self._total += values

    def finish(self) -> bytes:
        return np.asarray(self._total, "<f4").tobytes()


class PlainAggregation(Aggregation):
    needs_group_key = False
    rounds_to_integers = False

    @classmethod
    def applies_to(cls, plan: Plan) -> bool:
        return True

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
        if encoding.noise is not None:
            raise PolicyError("Values that lack their noise never leave a site unencrypted.")
        if not np.isfinite(values).all():
            raise RangeError("The update holds a value that is not finite. Lower training.learning_rate.")
        return np.asarray(values, "<f4").tobytes()

    def open(
        self,
        payload: Bytes,
        encoding: Encoding,
        terms: RoundTerms,
        sites: Sequence[Member],
        *,
        keys: HeldKeys,
    ) -> np.ndarray:
        return _floats(payload, encoding.length)

    def lock(self, carry: bytes, terms: RoundTerms, *, keys: HeldKeys) -> bytes:
        return carry

    def unlock(self, locked: bytes, terms: RoundTerms, *, keys: HeldKeys) -> bytes:
        return locked

    def new_sum(self, encoding: Encoding) -> PlainSum:
        return PlainSum(encoding)

    def sizes(self, encoding: Encoding) -> tuple[int, int]:
        return 4 * encoding.length, 4 * encoding.length


def _floats(payload: Bytes, count: int) -> np.ndarray:
    if len(payload) != 4 * count or not np.isfinite(values := np.frombuffer(payload, "<f4")).all():
        raise IntegrityError(f"It does not hold {count} finite values.")
    return values
