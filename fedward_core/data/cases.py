"""Gathering a source's images into cases: what gets one label and one prediction."""

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from fedward_core.data.listing import Entry, Fault, Listing, Owner
from fedward_core.data.people import id_key, stated_patient
from fedward_core.data.references import has_parts, is_folder, joined, parts_of
from fedward_core.data.spelling import fold, is_missing, name_key
from fedward_core.data.splits import split_named
from fedward_core.decoding.formats import NIFTI_SUFFIXES
from fedward_core.errors import DataError
from fedward_core.inputs import INPUTS, Input
from fedward_core.settings import DataSettings

_SAMPLED = 5


def infer_input(listing: Listing) -> str:
    """The `model.input` that most of a few entries, spread over the listing, look like."""
    entries = [entry for entry in listing.entries if entry.image]
    sample = entries[:: max(len(entries) // _SAMPLED, 1)][:_SAMPLED]
    files: dict[str, list[str]] = {_place_of(entry): [] for entry in sample}
    for entry in entries if any(files) else ():
        files.get(_place_of(entry), []).append(entry.image)
    cases = {entry.image: entry.case for entry in entries if entry.case}
    shares_cases = len(set(cases.values())) < len(cases)
    votes: Counter[str] = Counter()
    for entry in sample:
        place = _place_of(entry)
        with suppress(DataError, OSError):  # The check of every image reports these.
            parts = parts_of(joined(files[place]) if place else entry.image)
            stated = is_folder(entry.image) or shares_cases
            if parts:
                fitting = (name for name, kind in INPUTS.items() if kind.recognises(parts, stated=stated))
                votes[next(fitting)] += 1
    return votes.most_common(1)[0][0] if votes else "image"


def gather_cases(listing: Listing, kind: type[Input], settings: DataSettings) -> Listing:
    """The listing with one entry for each case, or for each of its findings where rows name one each."""
    if not kind.gathers:
        return _single_images(listing)
    groups: dict[tuple[str, ...], list[Entry]] = defaultdict(list)
    for entry in listing.entries:
        try:
            case = _case_of(entry, kind) if entry.image and not entry.fault else ""
        except DataError as error:
            entry, case = replace(entry, image="", fault=Fault("image cannot be read", str(error))), ""
        if case:  # Cases may be numbered within each patient or hospital.
            groups[id_key(case), stated_patient(entry, settings), name_key(entry.site)].append(entry)
        else:
            groups[(entry.image or entry.row,)].append(entry)
    places = list(listing.class_columns.values())
    entries = [entry for key, rows in groups.items() for entry in _merged(rows, key, places)]
    return replace(listing, entries=entries)


def cases_among(files: Iterable[Path], kind: type[Input]) -> list[str]:
    """References to the cases that unlabelled files make up. Files in one folder belong together."""
    groups: dict[Path, list[str]] = defaultdict(list)
    for file in map(Path.absolute, files):
        groups[file if kind.stands_alone(str(file)) else file.parent].append(str(file))
    return [parts[0] if str(key) == parts[0] else _reference(parts) for key, parts in groups.items()]


def _single_images(listing: Listing) -> Listing:
    """Refuse by name what is plainly not one image, and say if the images could be gathered."""
    for entry in listing.entries:
        if is_folder(entry.image) or entry.image.lower().endswith(NIFTI_SUFFIXES):
            what = "a folder" if is_folder(entry.image) else "a volume"
            text = (
                f'"{entry.name}" is {what}, and the study takes single images. Remove it, or set model.input.'
            )
            entry.image, entry.fault = "", Fault(f"{what} among images", text)
    ids = {
        e.image: e.fallback.id
        for e in listing.entries
        if e.cells and e.fallback and e.fallback.unit == "case"
    }
    if len(set(ids.values())) < len(ids):
        note = (
            "Each image gets its own answer. For one per case, set model.input=images or model.input=volume."
        )
        return replace(listing, notes=(*listing.notes, note))
    return listing


def _place_of(entry: Entry) -> str:
    """The case that the table names, or else the image's folder if that lies inside a class folder."""
    if entry.cells or "::" in entry.image:
        return "" if is_missing(entry.case) else entry.case
    folders = entry.name.split("/")[:-1]
    return "/".join(folders) if entry.label in folders[:-1] else ""


def _case_of(entry: Entry, kind: type[Input]) -> str:
    """A name that the entries of one case share, or nothing if this entry is a case by itself."""
    if entry.cells and (stated := _place_of(entry)):
        return stated
    if has_parts(entry.image) or kind.stands_alone(entry.image):
        return ""
    case = _place_of(entry) or kind.case_of(entry)
    return "" if is_missing(case) else case


def _merged(rows: list[Entry], key: tuple[str, ...], class_places: Sequence[int]) -> list[Entry]:
    """The rows of a case's first image, made to stand for the whole case."""
    by_image: dict[str, list[Entry]] = defaultdict(list)
    for row in rows:
        by_image[row.image].append(row)
    first, *others = (by_image[image] for image in sorted(by_image))
    aspects: dict[str, Callable[[Entry], object]] = {
        "label": lambda row: (name_key(row.label), *(id_key(row.cells[place]) for place in class_places)),
        "split": lambda row: split_named(row.split) or fold(row.split),
    }
    faulty = []
    for own in others:
        for aspect, read in aspects.items():
            if set(map(read, own)) != set(map(read, first)):
                text = f"its {aspect} differs from that of {first[0].row}, in the same case. Make them agree."
                faulty.append(replace(own[0], image="", fault=Fault(f"{aspect}s differ within a case", text)))
    case = _reference(list(by_image), whole_folder=not rows[0].cells) if others else first[0].image
    # Where nobody is named, the case stands for itself. A folder or series keeps its name if a file goes.
    itself = Owner(key[0] if len(key) > 1 else first[0].name, "case", "the cases' own names")
    return [*(replace(row, image=case, fallback=row.fallback or itself) for row in first), *faulty]


def _reference(files: Sequence[str], *, whole_folder: bool = True) -> str:
    """A folder is a far shorter name than all its files, where it holds just those."""
    folder = os.path.dirname(files[0]) + "/"  # noqa: PTH120
    alike = whole_folder and all(file.startswith(folder) for file in files)
    return folder if alike and len(files) == len(parts_of(folder)) else joined(files)
