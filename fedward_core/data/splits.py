"""Which patients are for training, validation and testing.

A patient's split depends on their own id and rows alone. If it depended on anyone else, adding one patient could
move others, and change a release by far more than its noise is sized for.
"""

import hashlib
from collections.abc import Sequence

from fedward_core.data.listing import Listing, Split
from fedward_core.data.problems import Remarks
from fedward_core.data.spelling import fold, is_missing, words_in
from fedward_core.settings import DataSettings
from fedward_core.unit import Unit

_SPELLINGS: dict[str, Split] = {
    "train": "train",
    "training": "train",
    "trainset": "train",
    "trainval": "train",
    "val": "val",
    "valid": "val",
    "validate": "val",
    "validation": "val",
    "valset": "val",
    "dev": "val",
    "test": "test",
    "testing": "test",
    "testset": "test",
}
_FILLERS = {"set", "sets", "data", "dataset", "split", "cohort", "image", "images", "img", "imgs", "input"}
_FILLERS |= {"files", "samples", "dir", "folder", "internal", "external", "public", "private", "final"}


def split_named(text: str, *, among_words: bool = False) -> Split | None:
    """The split that `text` names, as `train`, `Test set` and `val2017` do.

    With `among_words`, any other words may stand beside it, as in `ISIC_Training_Input`.
    """
    words = [word for word in words_in(text) if word not in _FILLERS and not word.isdecimal()]
    named = {_SPELLINGS[word] for word in words if word in _SPELLINGS}
    return named.pop() if len(named) == 1 and (among_words or len(words) == 1) else None


def hashed_split(patient: str, *, val_fraction: float, test_fraction: float) -> Split:
    """A split that depends on this patient alone: the privacy budget counts on patients staying put."""
    digest = hashlib.sha256(b"fedward split 1:" + fold(patient).encode(errors="surrogateescape")).digest()
    position = int.from_bytes(digest[:8]) / 2**64
    # From opposite ends, so that changing one fraction leaves the other split as it was.
    return "test" if position < test_fraction else "val" if position >= 1 - val_fraction else "train"


def assign_splits(
    listing: Listing, patients: Sequence[str], unit: Unit, settings: DataSettings, remarks: Remarks
) -> dict[str, Split]:
    """Each patient's split: the one that the data names, or else one by hash."""
    splits = _named_splits(listing, patients, remarks)
    named = set(splits.values())
    fractions = {"val": settings.val_fraction, "test": settings.test_fraction}

    def hashed(patient: str) -> Split:
        return hashed_split(patient, val_fraction=fractions["val"], test_fraction=fractions["test"])

    taken = listing.lacks if settings.from_train is None else settings.from_train
    if taken and "train" in named:
        splits |= {p: hashed(p) for p, split in splits.items() if split == "train" and hashed(p) in taken}
        shares = " and ".join(f"{fractions[name]:.0%} went to {name}" for name in taken)
        remarks.note(f"By a hash of the training {unit}s' ids, about {shares}.")
    if unplaced := set(patients) - splits.keys():
        splits |= {patient: hashed(patient) for patient in unplaced}
        remarks.note(
            f"{len(unplaced):,} {unit}s had no split. By a hash of their ids, about "
            f"{fractions['val']:.0%} went to val and {fractions['test']:.0%} to test."
        )
    elif "train" in named and (lacking := [name for name in fractions if name not in {*named, *taken}]):
        remarks.note(
            f"The data names no {' or '.join(lacking)} split. To take some of the training {unit}s for that, "
            f"set data.from_train=[{','.join(lacking)}]."
        )
    return splits


def _named_splits(listing: Listing, patients: Sequence[str], remarks: Remarks) -> dict[str, Split]:
    texts = {entry.split for entry in listing.entries}
    meanings = {text: split_named(text) for text in texts if not is_missing(text)}
    splits: dict[str, Split] = {}
    first_rows: dict[str, str] = {}
    for position, (entry, patient) in enumerate(zip(listing.entries, patients, strict=True)):
        if entry.split not in meanings:
            continue
        if (split := meanings[entry.split]) is None:
            text = f'split "{entry.split}" is not train, val or test. Correct it, or leave it empty.'
            remarks.problem(position, "unknown split", text)
            continue
        first_row = first_rows.setdefault(patient, entry.row)
        if splits.setdefault(patient, split) != split:
            text = f'patient "{patient}" is in {split} here and in {splits[patient]} in {first_row}.'
            remedy = "Keep each patient in one split. If these are two people, see data.patient_ids."
            remarks.problem(position, "patient in two splits", f"{text} {remedy}")
    return splits
