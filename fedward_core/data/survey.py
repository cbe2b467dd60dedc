"""From a source's listing to a catalogue, with every problem met on the way."""

from collections.abc import Sequence
from dataclasses import dataclass

from fedward_core.data.catalogue import Catalogue, Label, Record
from fedward_core.data.labelling import Labelling, Wanted
from fedward_core.data.labels import read_labels
from fedward_core.data.listing import Entry, Listing
from fedward_core.data.people import identify
from fedward_core.data.problems import WHOLE, Problem, Remarks
from fedward_core.data.spelling import is_missing, name_key, plain_number, usual_spellings
from fedward_core.data.splits import assign_splits
from fedward_core.settings import DataSettings


@dataclass(frozen=True)
class Survey:
    """All that is known of a data set before any image is decoded."""

    entries: list[Entry]
    """Every row, sound or not."""
    catalogue: Catalogue
    """The sound rows."""
    problems: list[Problem]
    patients: int = 0
    """How many patients the rows name, sound or not."""


def survey(listing: Listing, settings: DataSettings, wanted: Wanted, *, generated: bool) -> Survey:
    """Read each entry's label, patient, site and split."""
    entries = listing.entries
    remarks = Remarks(entries)
    remarks.notes += listing.notes
    if not entries:
        remarks.problem(
            WHOLE, "no images", "There are no images. Give a table of labels, or a folder of class folders."
        )
    for position, entry in enumerate(entries):
        if entry.fault:
            remarks.problem(position, *entry.fault)
    labelling = read_labels(listing, settings, wanted, remarks)
    sites = _sites(entries)
    people = identify(entries, sites, settings, remarks)
    splits = assign_splits(listing, people.ids, people.unit, settings, remarks)
    labels = _one_label_per_image(entries, labelling, people.ids, remarks)

    unsound = {problem.position for problem in remarks.problems}
    records = tuple(
        Record(entry.image, label, patient, site or None, splits[patient], entry.row, entry.cells)
        for position, (entry, label, patient, site) in enumerate(
            zip(entries, labels, people.ids, sites, strict=True)
        )
        if label is not None and position not in unsound
    )
    notes = tuple(remarks.notes)
    catalogue = Catalogue(
        labelling.classes,
        records,
        generated,
        notes,
        people.unit,
        people.unit_source,
        listing.header,
        labelling.task,
    )
    patients = len({patient for patient, entry in zip(people.ids, entries, strict=True) if entry.image})
    return Survey(entries, catalogue.without(settings.unlabelled), sorted(remarks.problems), patients)


def _sites(entries: Sequence[Entry]) -> list[str]:
    """Each entry's site under its commonest spelling, or nothing."""
    usual = usual_spellings((entry.site for entry in entries), name_key)
    names = {text: "" if is_missing(name) else plain_number(name) for text, name in usual.items()}
    return [names[entry.site] for entry in entries]


def _one_label_per_image(
    entries: Sequence[Entry], labelling: Labelling, patients: Sequence[str], remarks: Remarks
) -> list[Label | None]:
    """An image's further rows add their findings to its first row. For other tasks they are a problem."""
    labels = list(labelling.labels)
    firsts: dict[str, int] = {}
    for position, entry in enumerate(entries):
        if not entry.image or (first := firsts.setdefault(entry.image, position)) == position:
            continue
        so_far, more = labels[first], labels[position]
        labels[position] = None
        if not labelling.joins_rows or patients[first] != patients[position]:
            text = f'image "{entry.name}" is already listed in {entries[first].row}. Remove one of them.'
            hint = " For one row per finding, set task=multilabel." if so_far != more else ""
            remarks.problem(position, "image listed twice", text + ("" if labelling.joins_rows else hint))
        elif isinstance(so_far, tuple) and isinstance(more, tuple):
            labels[first] = tuple(map(max, so_far, more, strict=True))
    return labels
