"""Encrypted updates under pairwise masks: even with the group key, only the sum of all of them can be read."""

from collections.abc import Iterator, Mapping

import numpy as np
from numpy.typing import NDArray

from fedward_core.aggregation.encrypted import BfvAggregation
from fedward_core.encoding import Encoding
from fedward_core.errors import PolicyError
from fedward_core.he.masks import Mask
from fedward_core.plan import Member, Plan
from fedward_core.versions import RoundTerms


class MaskedAggregation(BfvAggregation):
    fixes_members = True

    @classmethod
    def applies_to(cls, plan: Plan) -> bool:
        return plan.is_masked

    def _masks(
        self, encoding: Encoding, terms: RoundTerms, member: Member, pair_secrets: Mapping[str, bytes]
    ) -> Iterator[NDArray[np.uint64]]:
        if {member.name, *pair_secrets} != set(terms.members):
            raise PolicyError("A masked update needs a secret with each other site of its round.")
        return Mask(member.name, pair_secrets, mask_context(encoding, terms)).blocks()


def mask_context(encoding: Encoding, terms: RoundTerms) -> bytes:
    """The terms name the round, its parent, key and members. Their `pairing` covers the plan, and so t."""
    return b"%s %d %s" % (encoding.width.name.encode(), encoding.length, terms.to_bytes())
