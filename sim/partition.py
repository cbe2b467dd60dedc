"""Dealing one data set out to simulated hospitals and their sites, by whole patients.

A patient's site depends on the settings, the seed and that patient's own rows alone. Dealing by rank or quota
would give more even shares, but then removing one patient would move others, and the study's ε would not hold.
"""

import hashlib
import string
from bisect import bisect
from collections import Counter, defaultdict
from dataclasses import dataclass, replace

import numpy as np

from fedward_core.data.catalogue import Catalogue, Record
from fedward_core.data.spelling import fold, some
from fedward_core.errors import DataError
from fedward_core.settings import MAX_SITES, PartitionSettings

EVEN_SHARE = 0.02
"""This much of each class is shared evenly under a Dirichlet skew, so that no hospital's share is nothing."""

Patient = list[Record]
"""All of one patient's records. They share a split."""


@dataclass(frozen=True)
class Share:
    """One site's part of the data."""

    site: str
    hospital: str
    catalogue: Catalogue


@dataclass(frozen=True)
class Partition:
    """Every site's share, and sentences for the user about them."""

    shares: tuple[Share, ...]
    notes: tuple[str, ...]


def partition(catalogue: Catalogue, settings: PartitionSettings, seed: int) -> Partition:
    """Give every record to exactly one site. A site that is left without training images is an error."""
    grouped: dict[str, Patient] = defaultdict(list)
    for record in catalogue.records:
        grouped[record.patient].append(record)
    # In the order of their hashes, so that the order of a table's rows changes nothing.
    patients = [grouped[id_] for id_ in sorted(grouped, key=lambda id_: _position(id_, "order", seed))]

    notes: list[str] = []
    if settings.by == "site" or (settings.by == "auto" and any(r.site for r in catalogue.records)):
        hospitals = _by_site_column(patients, notes)
    else:
        _refuse_too_few("The data", patients, settings.hospitals * settings.sites_per_hospital)
        hospitals = _by_hash(patients, catalogue, settings, seed)
    if (sites := len(hospitals) * settings.sites_per_hospital) > MAX_SITES:
        raise DataError(f"That makes {sites:,} sites, over the limit of {MAX_SITES}. Use fewer hospitals.")

    shares = []
    for hospital, own in hospitals.items():
        _refuse_too_few(f'Hospital "{hospital}"', own, settings.sites_per_hospital)
        hands: list[list[Patient]] = [[] for _ in range(settings.sites_per_hospital)]
        for patient in own:
            hands[int(_position(patient[0].patient, "site", seed) * len(hands))].append(patient)
        for index, held in enumerate(hands):
            site = hospital if settings.sites_per_hospital == 1 else f"{hospital}-{_letters(index)}"
            _refuse_too_few(f'Site "{site}"', held, 1)
            records = tuple(replace(record, site=site) for patient in held for record in patient)
            shares.append(Share(site, hospital, replace(catalogue, records=records, notes=())))
    for split in ("val", "test"):
        if lacking := [s.site for s in shares if all(r.split != split for r in s.catalogue.records)]:
            notes.append(f"There are no {split} images at {some(lacking)}.")
    return Partition(tuple(shares), tuple(notes))


def _position(patient: str, purpose: str, seed: int) -> float:
    """A number from 0 up to 1 that is fixed by the patient's id, and unrelated for other purposes and seeds."""
    id_ = fold(patient).encode(errors="surrogateescape")
    digest = hashlib.blake2b(id_, digest_size=6, key=f"{purpose} {seed}".encode()).digest()
    return int.from_bytes(digest) / 2**48


def _by_site_column(patients: list[Patient], notes: list[str]) -> dict[str, list[Patient]]:
    if unplaced := sorted(record.row for patient in patients for record in patient if not record.site):
        raise DataError(f"No site is named for {some(unplaced)}. Fill it in, or set partition.by=iid.")
    hospitals: dict[str, list[Patient]] = {}
    moved = 0
    for patient in patients:
        counts = Counter(record.site or "" for record in patient)
        for site in counts:
            hospitals.setdefault(site, [])
        hospitals[min(counts, key=lambda site: (-counts[site], fold(site)))].append(patient)
        moved += len(counts) > 1
    if moved:
        who = "1 patient was" if moved == 1 else f"{moved:,} patients were"
        notes.append(f"{who} found at more than one site, and moved to the one with most of their images.")
    return dict(sorted(hospitals.items()))


def _by_hash(
    patients: list[Patient], catalogue: Catalogue, settings: PartitionSettings, seed: int
) -> dict[str, list[Patient]]:
    """Each class's shares are drawn once from the seed, so a hospital's three splits are skewed alike."""
    count, classes = settings.hospitals, len(catalogue.classes)
    # The last row is for patients who show no class, as with several findings they may.
    shares = np.full((classes + 1, count), 1 / count)
    if settings.by == "dirichlet":
        skewed = np.random.default_rng(seed).dirichlet([settings.alpha] * count, classes + 1)
        shares = (1 - EVEN_SHARE) * skewed + EVEN_SHARE * shares
    bounds = dict(zip((*catalogue.classes, None), shares.cumsum(axis=1)[:, :-1].tolist(), strict=True))
    dealt: list[list[Patient]] = [[] for _ in range(count)]
    for patient in patients:
        shown = Counter(name for record in patient for name in catalogue.names_of(record.label))
        main = min(shown, key=lambda name: (-shown[name], name), default=None)
        dealt[bisect(bounds[main], _position(patient[0].patient, "hospital", seed))].append(patient)
    return {f"hospital-{number}": own for number, own in enumerate(dealt, 1)}


def _refuse_too_few(owner: str, patients: list[Patient], sites: int) -> None:
    if (count := sum(patient[0].split == "train" for patient in patients)) < sites:
        wanted = "" if sites == 1 else f" for {sites} sites"
        raise DataError(
            f"{owner} has {count} training patients{wanted}, and each site needs one. Add data, lower "
            "partition.hospitals or partition.sites_per_hospital, set partition.by=iid, or try another seed."
        )


def _letters(index: int) -> str:
    """a to z, then aa, ab and so on."""
    return (_letters(index // 26 - 1) if index >= 26 else "") + string.ascii_lowercase[index % 26]
