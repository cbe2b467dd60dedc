"""A table of images and labels: finding its header, and the file that each row means."""

import csv
import filecmp
import itertools
import os
import re
from collections import defaultdict
from functools import cached_property
from pathlib import Path

from fedward_core.data.folders import files_under, is_image
from fedward_core.data.listing import MAX_IMAGES, Entry, Listing, fold, some, tidy
from fedward_core.data.sheets import Rows, readings
from fedward_core.errors import DataError
from fedward_core.settings import Columns

MAX_ROWS_ABOVE_HEADER = 50

# Tried in order when the settings name no header. Missing a patient column would weaken privacy.
_USUAL_HEADERS = {
    "image": ("image", "image_path", "file_path", "path", "filename", "file", "image_name", "image_id"),
    "label": ("label", "class", "diagnosis", "dx"),
    "patient": ("patient", "patient_id", "subject", "subject_id", "case_id", "lesion_id"),
    "site": ("site", "site_id", "hospital"),
    "split": ("split",),
}


def list_table(path: Path, columns: Columns) -> Listing:
    source, first_row, header, rows = _find_header(path, columns)
    places, notes = _place_columns(source, header, columns)
    files = _Files(path.parent)
    entries: list[Entry] = []
    number = first_row - 1
    try:
        for number, cells in enumerate(rows, first_row):
            values = {
                key: cells[place].strip() if place < len(cells) else "" for key, place in places.items()
            }
            if not any(values.values()) or all(
                values[key] == header[at].strip() for key, at in places.items()
            ):
                continue  # An empty row, or the header again where two tables were joined.
            if len(entries) == MAX_IMAGES:
                raise DataError(f"{source} has over {MAX_IMAGES:,} rows, the limit. Use part of it.")
            entry = Entry(row=f"{source} row {number}", name="", cells=tuple(cells), **values)
            if any(cell.strip() for cell in cells[len(header) :]):
                entry.image = entry.split = ""
                entry.fault = "it has more cells than the header. Put quotes around cells that hold commas."
            else:
                entry.image, entry.name, entry.fault = files.locate(values["image"])
            entries.append(entry)
    except csv.Error as error:
        raise DataError(
            f"{source} row {number + 1}: a quotation mark is unmatched ({error}). Mend it."
        ) from None
    patient_header = tidy(header[places["patient"]]) if "patient" in places else ""
    return Listing(
        entries, notes=tuple(notes), header=tuple(map(tidy, header)), patient_header=patient_header
    )


def _find_header(path: Path, columns: Columns) -> tuple[str, int, list[str], Rows]:
    """The table's name, the number of its first data row, its header, and the rows below that."""
    tables: dict[str, tuple[str, int, list[str], Rows]] = {}
    widest: list[str] = []
    for source, rows in readings(path):
        try:
            for number, cells in enumerate(itertools.islice(rows, MAX_ROWS_ABOVE_HEADER + 1), 1):
                if _places_of("image", cells, columns) and _places_of("label", cells, columns):
                    tables.setdefault(source, (source, number + 1, cells, rows))
                    break
                widest = max(widest, [tidy(cell)[:40] for cell in cells if cell.strip()], key=len)
        except csv.Error:
            continue  # Not this delimiter.
    if len(tables) > 1:
        raise DataError(f"Labels are in {some(list(tables))}. Keep one sheet, or save it as CSV.")
    if not tables:
        raise DataError(
            f'{path} has no header row with both "{columns.image}" and "{columns.label}" '
            f"(it has: {some(widest) or 'nothing'}). Rename the columns, or set data.columns.image and "
            "data.columns.label."
        )
    return next(iter(tables.values()))


def _places_of(key: str, header: list[str], columns: Columns) -> list[int]:
    def bare(name: str) -> str:
        return re.sub(r"^#|[ _.-]", "", fold(name))

    cells = [bare(cell) for cell in header]
    chosen = getattr(columns, key)
    names = _USUAL_HEADERS[key] if chosen == key else (chosen,)
    if chosen == key == "site" and {"lesionid", "dxtype"} <= set(cells):
        names += ("dataset",)  # HAM10000's name for an image's source.
    present = next((bare(name) for name in names if bare(name) in cells), None)
    return [place for place, cell in enumerate(cells) if cell == present]


def _place_columns(source: str, header: list[str], columns: Columns) -> tuple[dict[str, int], list[str]]:
    places, notes = {}, []
    for key, chosen in columns:
        match _places_of(key, header, columns):
            case [place]:
                places[key] = place
                if chosen == key != fold(header[place]):
                    notes.append(f'Took the column "{tidy(header[place])}" as the {key}.')
            case [place, _, *_]:
                raise DataError(f'{source} has two columns called "{tidy(header[place])}". Rename one.')
            case [] if chosen != key:
                raise DataError(
                    f'{source} has no column "{chosen}" (it has: {some(header)}). Correct data.columns.{key}.'
                )
    unused = [tidy(cell) for at, cell in enumerate(header) if cell.strip() and at not in places.values()]
    if unused and "patient" not in places:
        notes.append(f"If one of these columns names patients, set data.columns.patient: {some(unused)}.")
    return places, notes


class _Files:
    """The images beside and below a table."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._prefix = f"{root}/".replace("//", "/")

    def locate(self, written: str) -> tuple[str, str, str]:
        """The file's absolute path, its lasting name, and what is wrong if there is no such file."""
        if not written:
            return "", "", "it names no image. Fill it in, or remove the row."
        name = os.path.normpath(written.replace("\\", "/"))
        path = os.path.normpath(name if name.startswith("/") else self._prefix + name)
        if os.path.isfile(path):  # noqa: PTH113 (unlike Path.is_file, it accepts any text)
            return path, name.removeprefix(self._prefix), ""
        matches = self._by_ending.get(fold(name.removeprefix(self._prefix)), [])
        if not matches:
            return "", "", f'image "{written}" was not found under {self._root}. Add it, or correct the row.'
        paths = [self._prefix + match for match in matches[:9]]
        # Some downloads hold each image twice. Which copy is meant does not matter then.
        if len(matches) > 8 or not all(filecmp.cmp(paths[0], other, shallow=False) for other in paths[1:]):
            return "", "", f'image "{written}" could be {" or ".join(matches[:3])}. Write its whole path.'
        return paths[0], matches[0], ""

    @cached_property
    def _by_ending(self) -> dict[str, list[str]]:
        """Every image under each way to shorten its path: no leading folders, no extension, any case."""
        endings = defaultdict(list)
        for name in files_under(self._root):
            if is_image(self._prefix + name):
                parts = fold(name).split("/")
                for start in range(len(parts)):
                    ending = "/".join(parts[start:])
                    endings[ending].append(name)
                    if "." in parts[-1]:
                        endings[ending.rpartition(".")[0]].append(name)
        return endings
