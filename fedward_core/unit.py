"""The unit of privacy: what one ε protects.

It is a patient where the data says which images belong to one person. Otherwise it is the widest thing that
the data does name, and a person with several of those is protected less than ε says.
"""

from collections.abc import Iterable
from typing import Literal, get_args

Unit = Literal["patient", "lesion", "case", "image"]
UNITS: tuple[Unit, ...] = get_args(Unit)
"""From the widest, which protects most, to the narrowest."""


def is_narrower(unit: Unit, than: Unit) -> bool:
    """Whether `unit` covers less of a person's data than `than` does."""
    return UNITS.index(unit) > UNITS.index(than)


def narrowest(units: Iterable[Unit]) -> Unit:
    """The unit for which a guarantee holds when its parts hold for `units`. There must be at least one."""
    return max(units, key=UNITS.index)
