"""Whom each image belongs to, and so what the unit of privacy is."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from fedward_core.data import breakhis, dicom
from fedward_core.data.catalogue import UNNAMED
from fedward_core.data.id_checks import check_ids, damage_to, is_placeholder
from fedward_core.data.id_units import names_a_patient, unit_of_ids
from fedward_core.data.images import is_dicom, unreadable
from fedward_core.data.listing import Entry, Owner
from fedward_core.data.problems import WHOLE, Remarks
from fedward_core.data.references import parts_of
from fedward_core.data.spelling import fold, plain_number, some, tidy, usual_spellings
from fedward_core.settings import DataSettings
from fedward_core.unit import Unit, narrowest

_DICOM = "the patient ids in the DICOM headers"
_PERSON_IN_NAME = re.compile(r"(?:^|/)[^/\d]*\d+(?=[ _.-][^/]*\.\w+$)")


@dataclass(frozen=True)
class People:
    """Each entry's patient, and what those ids stand for."""

    ids: list[str]
    unit: Unit
    unit_source: str


def id_key(text: str) -> str:
    """A key that is the same for every way to write one id, such as `P1` and `p1`, or `1000` and `1,000`."""
    return plain_number(fold(text))


def identify(
    entries: Sequence[Entry], sites: Sequence[str], settings: DataSettings, remarks: Remarks
) -> People:
    """Each entry's patient. An image that names nobody stands for itself."""
    finder = _Finder(settings, remarks)
    owners = [finder.owner_of(position, entry) for position, entry in enumerate(entries)]
    if finder.placeholders:
        found = some(f'"{text}" ({count:,} images)' for text, count in finder.placeholders.most_common())
        remarks.note(f"These patient ids are placeholders, and were read as empty: {found}.")
    _check_groups(entries, owners, remarks)
    merged = check_ids([owner.id if owner else "" for owner in owners], sites, settings, remarks)
    if settings.patient_ids == "per_site":
        merged = [f"{site}/{id_}" if id_ and site else id_ for id_, site in zip(merged, sites, strict=True)]
    spellings = usual_spellings(merged)
    ids = [spellings[id_] or f"{UNNAMED}{e.name or e.row}" for id_, e in zip(merged, entries, strict=True)]
    return People(ids, *_unit(entries, owners, settings, remarks))


def stated_patient(entry: Entry, settings: DataSettings) -> str:
    """A key for the patient that an entry's row or path names. It is empty if only the file itself could tell."""
    owners = (_by_pattern(settings.patient_pattern, entry.name), entry.owner, _in_path(entry.name))
    return next((id_key(owner.id) for owner in owners if owner and not is_placeholder(owner.id)), "")


class _Finder:
    """Looks for an entry's id in each place, from the surest to the least sure."""

    def __init__(self, settings: DataSettings, remarks: Remarks) -> None:
        self._pattern = settings.patient_pattern
        self._declared = set(map(id_key, settings.placeholders))
        self._remarks = remarks
        self.placeholders: Counter[str] = Counter()

    def owner_of(self, position: int, entry: Entry) -> Owner | None:
        owner = (
            self._usable(position, _by_pattern(self._pattern, entry.name))
            or self._usable(position, entry.owner)
            or self._usable(position, _in_path(entry.name))
            or self._usable(position, self._in_header(position, entry.image))
        )
        if owner or not (group := self._usable(position, entry.fallback)):
            return owner
        # Beside a column of patients, lesion 7 must not be taken for patient 7.
        return group._replace(id=f"{group.unit}:{group.id}") if entry.owner and entry.cells else group

    def _usable(self, position: int, owner: Owner | None) -> Owner | None:
        if owner is None or not (text := tidy(owner.id)):
            return None
        if is_placeholder(text) or (self._declared and id_key(text) in self._declared):
            self.placeholders[text] += 1
            return None
        if owner.source == _DICOM:
            return owner
        if owner.source.startswith("the column") and (damage := damage_to(text)):
            remedy = "Export the table again, with that column formatted as text."
            self._remarks.problem(position, "id damaged by a spreadsheet", f'id "{text}" {damage}. {remedy}')
        return owner._replace(id=plain_number(text))

    def _in_header(self, position: int, case: str) -> Owner | None:
        # Reading a case checks that all its files are of one patient.
        image = next((file for file in parts_of(case) if file and "::" not in file and is_dicom(file)), None)
        if image is None:
            return None
        try:
            return Owner(dicom.patient_of(image), "patient", _DICOM)
        except Exception as error:  # pydicom raises almost anything on damaged bytes.
            self._remarks.problem(position, "image cannot be read", str(unreadable(image, error)))
            return None


def _by_pattern(pattern: str | None, name: str) -> Owner | None:
    match = re.search(pattern, name) if pattern else None
    id_ = match[min(1, match.re.groups)] if match else None
    return Owner(id_, "patient", "the images' paths, by data.patient_pattern") if id_ else None


def _in_path(name: str) -> Owner | None:
    if patient := breakhis.patient_in(name):
        return Owner(patient, "patient", "the case numbers in BreakHis's file names")
    folder = next((part for part in reversed(name.split("/")[:-1]) if names_a_patient(part)), None)
    return Owner(folder, "patient", "the patient folders in the images' paths") if folder else None


def _check_groups(entries: Sequence[Entry], owners: Sequence[Owner | None], remarks: Remarks) -> None:
    """A lesion or case in a table is one person's, so its rows must not be taken for several people."""
    members: dict[str, list[int]] = defaultdict(list)
    for position, entry in enumerate(entries):
        if entry.cells and entry.fallback and not is_placeholder(entry.fallback.id):
            members[id_key(entry.fallback.id)].append(position)
    for positions in members.values():
        if len(positions) == 1 or (group := entries[positions[0]].fallback) is None:
            continue
        named = {at: owner for at in positions if (owner := owners[at]) and owner.source != group.source}
        people = sorted({id_key(owner.id) for owner in named.values()})
        if len(people) == 1:
            for position in set(positions) - named.keys():
                text = f'it names no patient, but {entries[min(named)].row} names one for {group.unit} "{group.id}".'
                remarks.problem(position, "patient left out", f"{text} Fill it in.")
        elif len(people) > 1 and all(owner.source == _DICOM for owner in named.values()):
            remarks.problem(
                positions[0],
                "ids disagree",
                f'{group.unit} "{group.id}" has several patient ids in its DICOM headers ({some(people)}). Set '
                f"data.columns.patient to trust {group.source}, or rename that column to trust the headers.",
            )


def _unit(
    entries: Sequence[Entry], owners: Sequence[Owner | None], settings: DataSettings, remarks: Remarks
) -> tuple[Unit, str]:
    """The narrowest unit among the images, since the guarantee must be true of all, and how it is known."""
    by_source: dict[tuple[Unit, str], list[str]] = defaultdict(list)
    for owner in filter(None, owners):
        by_source[owner.unit, owner.source].append(owner.id)
    unnamed = [entry for entry, owner in zip(entries, owners, strict=True) if not owner and entry.image]
    if unnamed or not by_source:
        if settings.unit:
            text = f"data.unit is {settings.unit}, but {len(unnamed):,} images have no id. Name them, or unset it."
            remarks.problem(WHOLE, "no ids", text)
        if not unnamed:
            return "image", "data without images"
        which = f"for {some(entry.row for entry in unnamed)}" if by_source else "in the data"
        remarks.note(f"No patient is named {which}, so privacy and splits are per image, not per person.")
        _suggest_pattern([entry.name for entry in unnamed], remarks)
        return "image", f"data that names no patient{' for some images' if by_source else ''}"
    units = {key: narrowest([key[0], unit_of_ids("", ids)]) for key, ids in by_source.items()}
    unit = narrowest(units.values())
    source = " and ".join(sorted({key[1] for key in units if units[key] == unit}))
    if settings.unit:
        return settings.unit, f"{source}, as data.unit declares"
    if unit != "patient":
        remarks.note(
            f"The ids come from {source}, and name {unit}s, not people. So privacy and splits are per {unit}. "
            f"If no person has more than one {unit}, set data.unit=patient."
        )
    elif "folders" in source:
        remarks.note(f"Patients were taken from {source}.")
    return unit, source


def _suggest_pattern(names: list[str], remarks: Remarks) -> None:
    """Say so if file names begin alike in small groups, as `p7_left.png` and `p7_right.png` do."""
    starts = Counter(match[0].lstrip("/") for name in names if (match := _PERSON_IN_NAME.search(name)))
    if len(starts) >= 3 and starts.total() >= max(len(names) / 2, 1.5 * len(starts)):
        remarks.note(
            f"Several file names begin alike ({some(sorted(starts)[:3])}, ...). If that part is the patient, set "
            r"data.patient_pattern='([^/\d]*\d+)[^/]*$'."
        )
