"""From a source's listing to a catalogue, with every problem met on the way."""

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from fedward_core.data import dicom
from fedward_core.data.catalogue import UNNAMED, Catalogue, Record, Split
from fedward_core.data.folders import breakhis_patient
from fedward_core.data.id_units import unit_of_ids
from fedward_core.data.images import is_dicom, unreadable
from fedward_core.data.labels import index_labels, usual_spellings
from fedward_core.data.listing import Entry, Listing, plain_number, some, tidy
from fedward_core.data.splits import hashed_split, split_named
from fedward_core.settings import DataSettings
from fedward_core.unit import Unit

MAX_CLASSES = 1000


class Problem(NamedTuple):
    position: int
    """Which entry it concerns, or -1 for the data as a whole."""
    text: str


@dataclass(frozen=True)
class Survey:
    entries: list[Entry]
    """Every row, sound or not."""
    catalogue: Catalogue
    """The sound rows."""
    problems: list[Problem]


def survey(listing: Listing, settings: DataSettings, classes: tuple[str, ...], *, generated: bool) -> Survey:
    entries = listing.entries
    labels = [entry.label for entry in entries]
    aliases = {} if generated else settings.aliases
    names, indices = index_labels(labels, classes=classes, own_order=listing.classes, aliases=aliases)
    notes = list(listing.notes)
    faults = _row_faults(entries, names, indices)
    patients = _patients(entries, faults, notes)
    splits = _splits(entries, patients, settings, faults, notes)
    sites = usual_spellings(entry.site for entry in entries)

    sizes = Counter(indices.get(label) for label in labels)
    if not classes and (lone := [name for index, name in enumerate(names) if sizes[index] == 1]):
        notes.append(f"These classes have one image each, so check their spelling: {some(lone)}.")

    unsound = {fault.position for fault in faults}
    records = tuple(
        Record(
            entry.image,
            indices[entry.label],
            patient,
            sites[entry.site] or None,
            splits[patient],
            entry.row,
            entry.cells,
        )
        for position, (entry, patient) in enumerate(zip(entries, patients, strict=True))
        if position not in unsound
    )
    problems = [Problem(position, f"{entries[position].row}: {text}") for position, text in faults]
    if not entries:
        problems.append(
            Problem(-1, "There are no images. Give a table of labels, or a folder of class folders.")
        )
    elif not classes and not 2 <= len(names) <= MAX_CLASSES:
        found = f"The classes found are: {some(list(names)) or 'none'}. A study needs 2 to {MAX_CLASSES}."
        problems.append(Problem(-1, f"{found} Check the label column, or name the folder of class folders."))
    unit, source = _unit(listing, records, generated=generated)
    catalogue = Catalogue(names, records, generated, tuple(notes), unit, source, listing.header)
    return Survey(entries, catalogue, sorted(problems))


def _unit(listing: Listing, records: tuple[Record, ...], *, generated: bool) -> tuple[Unit, str]:
    if any(record.patient.startswith(UNNAMED) for record in records):
        return "image", "data in which some or all images name no patient"
    if listing.patient_header:
        ids = (record.patient for record in records)
        return unit_of_ids(listing.patient_header, ids), f'the column "{listing.patient_header}"'
    return "patient", "the generated patients" if generated else "the images' headers or names"


def _row_faults(entries: list[Entry], classes: tuple[str, ...], indices: dict[str, int]) -> list[Problem]:
    faults = []
    first_listed: dict[str, Entry] = {}
    for position, entry in enumerate(entries):
        texts = [entry.fault] if entry.fault else []
        if entry.image and (first := first_listed.setdefault(entry.image, entry)) is not entry:
            texts.append(f'image "{entry.name}" is already listed in {first.row}. Remove one of them.')
        if entry.label not in indices and tidy(entry.label):
            texts.append(
                f'label "{entry.label}" is not one of the study\'s classes ({some(list(classes))}). '
                "Correct it, or map it under data.aliases."
            )
        elif entry.label not in indices and not entry.fault:
            texts.append("it has no label. Fill it in, or remove the row.")
        if entry.split and not split_named(entry.split):
            texts.append(f'split "{entry.split}" is not train, val or test. Correct it, or leave it empty.')
        faults += [Problem(position, text) for text in texts]
    return faults


def _patients(entries: list[Entry], faults: list[Problem], notes: list[str]) -> list[str]:
    """Each entry's patient: the table's, else the DICOM header's or BreakHis name's, else the image."""
    named = []
    for position, entry in enumerate(entries):
        patient = plain_number(tidy(entry.patient)) or breakhis_patient(entry.name)
        if not patient and entry.image and "::" not in entry.image and is_dicom(entry.image):
            try:
                patient = dicom.patient_of(entry.image)
            except Exception as error:  # pydicom raises almost anything on damaged bytes.
                faults.append(Problem(position, str(unreadable(entry.image, error))))
        named.append(patient)
    unnamed = [
        entry.row for entry, patient in zip(entries, named, strict=True) if not patient and entry.image
    ]
    if unnamed:
        which = f"for {some(unnamed)}" if any(named) else "in the data"
        notes.append(f"No patient is named {which}, so privacy and splits take each such image as a patient.")
    spellings = usual_spellings(named)
    return [
        spellings[patient] or f"{UNNAMED}{entry.name or entry.row}"
        for entry, patient in zip(entries, named, strict=True)
    ]


def _splits(
    entries: list[Entry], patients: list[str], settings: DataSettings, faults: list[Problem], notes: list[str]
) -> dict[str, Split]:
    """Each patient's split: the one the data names, or else one by hash."""
    meanings = {text: split_named(text) for text in {entry.split for entry in entries}}
    splits: dict[str, Split] = {}
    first_rows: dict[str, str] = {}
    for position, (entry, patient) in enumerate(zip(entries, patients, strict=True)):
        if split := meanings[entry.split]:
            first_row = first_rows.setdefault(patient, entry.row)
            if splits.setdefault(patient, split) != split:
                text = f'patient "{patient}" is in {split} here and in {splits[patient]} in {first_row}.'
                faults.append(Problem(position, f"{text} Keep each patient in one split."))

    fractions = {"val": settings.val_fraction, "test": settings.test_fraction}

    def hashed(patient: str) -> Split:
        return hashed_split(patient, val_fraction=fractions["val"], test_fraction=fractions["test"])

    named = set(splits.values())
    if "train" in named and (lacking := [name for name in fractions if name not in named]):
        splits |= {p: hashed(p) for p, split in splits.items() if split == "train" and hashed(p) in lacking}
        shares = " and ".join(f"{fractions[name]:.0%} went to {name}" for name in lacking)
        notes.append(
            f"The data names no {' or '.join(lacking)} split. Of the training patients, about {shares}."
        )
    if unplaced := set(patients) - splits.keys():
        splits |= {patient: hashed(patient) for patient in unplaced}
        notes.append(
            f"{len(unplaced):,} patients had no split. By a hash of their ids, about "
            f"{fractions['val']:.0%} went to val and {fractions['test']:.0%} to test."
        )
    return splits
