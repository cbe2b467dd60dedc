"""Which patients are for training, validation and testing."""

import hashlib

from fedward_core.data.catalogue import Split
from fedward_core.data.listing import fold

_SPELLINGS: dict[str, Split] = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "dev": "val",
    "test": "test",
    "testing": "test",
}


def split_named(text: str) -> Split | None:
    return _SPELLINGS.get(fold(text))


def hashed_split(patient: str, *, val_fraction: float, test_fraction: float) -> Split:
    """A split that depends on this patient alone: the privacy budget counts on patients staying put."""
    digest = hashlib.sha256(b"fedward split 1:" + fold(patient).encode(errors="surrogateescape")).digest()
    position = int.from_bytes(digest[:8]) / 2**64
    # From opposite ends, so that changing one fraction leaves the other split as it was.
    return "test" if position < test_fraction else "val" if position >= 1 - val_fraction else "train"
