"""Decoding and hashing every image of a data set, and finding the copies among them."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from fedward_core.bars import track
from fedward_core.data.archives import archive_of
from fedward_core.data.catalogue import Catalogue, Record
from fedward_core.data.listing import Entry
from fedward_core.data.problems import Problem
from fedward_core.data.spelling import some
from fedward_core.inputs import Inspection

_BATCH = 256


@dataclass(frozen=True)
class Inspected:
    """What looking at every image showed."""

    digests: dict[str, str]
    """The fingerprint of each image that could be read, by its reference."""
    problems: list[Problem]
    notes: list[str]


def inspect_images(
    catalogue: Catalogue,
    inspect_all: Callable[[Sequence[str]], list[Inspection]],
    rejected: Sequence[Entry] = (),
) -> Inspected:
    """Report images that do not decode, and copies that do harm.

    `inspect_all` is that of the study's `Input`. The images of `rejected` rows are decoded too, so that all
    their faults show at once.
    """
    rows: list[Record | Entry] = [*catalogue.records, *rejected]
    found: list[Inspection] = []
    with track("Checking images", len(rows)) as advance:
        for start in range(0, len(rows), _BATCH):
            found += inspect_all([row.image for row in rows[start : start + _BATCH]])
            advance(len(found) - start)

    problems = []
    odd: dict[str, list[str]] = defaultdict(list)
    originals: dict[str, Record] = {}
    for position, (row, seen) in enumerate(zip(rows, found, strict=True)):
        if seen.fault:
            problems.append(Problem(position, "image cannot be read", f"{row.row}: {seen.fault}"))
        elif seen.note:
            odd[seen.note].append(row.row)
        if seen.fault or isinstance(row, Entry):
            continue
        firsts = [originals.setdefault(digest, row) for digest in seen.part_digests or (seen.digest,)]
        if (first := next((first for first in firsts if first is not row), None)) is None:
            continue
        if (row.patient, row.label) == (first.patient, first.label):
            odd["duplicates another image of the same patient"].append(row.row)
        elif archive_of(row.image):  # MedMNIST's files hold some, and a user cannot take them out.
            odd["duplicates another image in the file, and counts as one of its own"].append(row.row)
        else:
            # A copy under another id or label leaks between splits, or doubles one patient's influence.
            text = f"{row.row}: it is a duplicate of {first.row}, under another id or label. Remove one."
            problems.append(Problem(position, "duplicate image", text))
    digests = {row.image: seen.digest for row, seen in zip(rows, found, strict=True) if not seen.fault}
    return Inspected(digests, problems, [f"Each of these {what}: {some(own)}." for what, own in odd.items()])
