"""Dealing one data set out to simulated hospitals and their sites, by whole patients."""

import string
from collections import Counter, defaultdict
from dataclasses import dataclass, replace

import numpy as np

from fedward_core.data.catalogue import SPLITS, Catalogue, Record
from fedward_core.data.listing import some
from fedward_core.errors import DataError
from fedward_core.settings import MAX_SITES, PartitionSettings

Patient = list[Record]
"""All of one patient's records. They share a split."""


@dataclass(frozen=True)
class Share:
    site: str
    hospital: str
    catalogue: Catalogue


@dataclass(frozen=True)
class Partition:
    shares: tuple[Share, ...]
    notes: tuple[str, ...]


def partition(catalogue: Catalogue, settings: PartitionSettings, seed: int) -> Partition:
    """Give every record to exactly one site, and every site some training images."""
    random = np.random.default_rng(seed)
    grouped: dict[str, Patient] = defaultdict(list)
    for record in catalogue.records:
        grouped[record.patient].append(record)
    # Sorted first, so that the order of a table's rows changes nothing.
    ids = sorted(grouped)
    patients = [grouped[ids[index]] for index in random.permutation(len(ids))]

    notes: list[str] = []
    if settings.by == "site" or (settings.by == "auto" and any(r.site for r in catalogue.records)):
        hospitals = _by_site_column(patients, notes)
    else:
        _refuse_too_few("The data", patients, settings.hospitals * settings.sites_per_hospital)
        if settings.by == "dirichlet":
            dealt = _by_dirichlet(patients, settings, random)
        else:
            dealt = _evenly(patients, settings.hospitals)
        hospitals = {f"hospital-{number}": own for number, own in enumerate(dealt, 1)}
    if (sites := len(hospitals) * settings.sites_per_hospital) > MAX_SITES:
        raise DataError(f"That makes {sites:,} sites, over the limit of {MAX_SITES}. Use fewer hospitals.")

    shares = []
    for hospital, own in hospitals.items():
        _refuse_too_few(f'Hospital "{hospital}"', own, settings.sites_per_hospital)
        for index, held in enumerate(_evenly(own, settings.sites_per_hospital)):
            site = hospital if settings.sites_per_hospital == 1 else f"{hospital}-{_letters(index)}"
            records = tuple(replace(record, site=site) for patient in held for record in patient)
            shares.append(Share(site, hospital, replace(catalogue, records=records, notes=())))
    for split in ("val", "test"):
        if lacking := [s.site for s in shares if all(r.split != split for r in s.catalogue.records)]:
            notes.append(f"There are no {split} images at {some(lacking)}.")
    return Partition(tuple(shares), tuple(notes))


def _by_site_column(patients: list[Patient], notes: list[str]) -> dict[str, list[Patient]]:
    if unplaced := sorted(record.row for patient in patients for record in patient if not record.site):
        raise DataError(f"No site is named for {some(unplaced)}. Fill it in, or set partition.by=iid.")
    hospitals: dict[str, list[Patient]] = {}
    moved = 0
    for patient in patients:
        counts = Counter(record.site or "" for record in patient)
        for site in counts:
            hospitals.setdefault(site, [])
        hospitals[min(counts, key=lambda site: (-counts[site], site))].append(patient)
        moved += len(counts) > 1
    if moved:
        who = "1 patient was" if moved == 1 else f"{moved:,} patients were"
        notes.append(f"{who} found at more than one site, and moved to the one with most of their images.")
    return dict(sorted(hospitals.items()))


def _evenly(patients: list[Patient], count: int) -> list[list[Patient]]:
    """Deal like cards, so that every hand has a like share of each split and class."""
    ordered = [patient for stratum in _strata(patients) for patient in stratum]
    return [ordered[start::count] for start in range(count)]


def _by_dirichlet(
    patients: list[Patient], settings: PartitionSettings, random: np.random.Generator
) -> list[list[Patient]]:
    """Draw each class's shares once, so that a hospital's three splits are skewed alike."""
    classes = 1 + max(patient[0].label for patient in patients)
    bounds = random.dirichlet([settings.alpha] * settings.hospitals, classes).cumsum(axis=1)
    training: list[list[Patient]] = [[] for _ in range(settings.hospitals)]
    held_out: list[list[Patient]] = [[] for _ in range(settings.hospitals)]
    for stratum in _strata(patients):
        cuts = [0, *np.rint(bounds[stratum[0][0].label, :-1] * len(stratum)).astype(int), len(stratum)]
        for index, hand in enumerate(training if stratum[0][0].split == "train" else held_out):
            hand += stratum[cuts[index] : cuts[index + 1]]
    # A strong skew can leave a hospital with too few patients to train; the largest makes up for it.
    for hand in training:
        while len(hand) < settings.sites_per_hospital:
            hand.append(max(training, key=len).pop())
    return [first + rest for first, rest in zip(training, held_out, strict=True)]


def _strata(patients: list[Patient]) -> list[list[Patient]]:
    """Patients by split, training first, and then by class."""
    strata = defaultdict(list)
    for patient in patients:
        strata[SPLITS.index(patient[0].split), patient[0].label].append(patient)
    return [strata[key] for key in sorted(strata)]


def _refuse_too_few(owner: str, patients: list[Patient], sites: int) -> None:
    if (count := sum(patient[0].split == "train" for patient in patients)) < sites:
        raise DataError(
            f"{owner} has {count} training patients for {sites} sites, and each site needs one. Add data, "
            "lower partition.hospitals or partition.sites_per_hospital, or set partition.by=iid."
        )


def _letters(index: int) -> str:
    """a to z, then aa, ab and so on."""
    return (_letters(index // 26 - 1) if index >= 26 else "") + string.ascii_lowercase[index % 26]
