"""A table of images and labels: finding its header, and reading its rows into entries."""

import csv
import itertools
import re
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

from fedward_core.data.class_columns import find_class_columns
from fedward_core.data.columns import bare, candidates, place_columns
from fedward_core.data.id_units import unit_of_ids
from fedward_core.data.image_paths import ImagePaths
from fedward_core.data.listing import MAX_IMAGES, Entry, Fault, Listing, Owner
from fedward_core.data.other_files import masks_among
from fedward_core.data.sheets import Reading, Rows, readings
from fedward_core.data.spelling import some, tidy
from fedward_core.errors import DataError
from fedward_core.settings import Columns, DataSettings

MAX_ROWS_ABOVE_HEADER = 50

Row = tuple[str, ...]
Table = tuple[str, int, list[str], Rows]
"""Its name, the number of its first data row, its header, and the rows below that."""

# How people stop a spreadsheet from turning an id into a number.
_KEPT_AS_TEXT = re.compile(r"""="(.*)"|'(\d+)""")
_SPREADSHEET_ERRORS = ("#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NUM!", "#NULL!", "#SPILL!", "####")


def list_table(path: Path, settings: DataSettings, classes: Sequence[str] = ()) -> Listing:
    """One entry for each row of the table at `path`."""
    source, first_row, written_header, rows = _find_header(path, settings.columns)
    numbered = _read_rows(source, first_row, written_header, rows)
    root = Path(settings.root).expanduser().absolute() if settings.root else path.parent
    return list_rows(source, tuple(map(tidy, written_header)), numbered, root, settings, classes)


def list_rows(
    source: str,
    header: Row,
    numbered: Sequence[tuple[int, Row]],
    root: Path,
    settings: DataSettings,
    classes: Sequence[str],
    *,
    stored: Collection[str] = (),
) -> Listing:
    """One entry for each row. An image is a path under `root`, or one of the `stored` references to pixels."""
    cells = [row for _, row in numbered]
    places = place_columns(source, header, cells, settings.columns)
    if "image" not in places.of:
        raise _no_header(source, settings.columns, header)
    class_columns: dict[str, int] = {}
    if "label" not in places.of:
        free = {name: at for at, name in enumerate(header) if name and at not in places.of.values()}
        class_columns = find_class_columns(free, cells, classes, settings.aliases)
        if not class_columns:
            raise _no_header(source, settings.columns, header)
    used = [*places.of.values(), *class_columns.values()]

    paths = ImagePaths(root)
    owner_in, group_in = _id_readers(header, places.of)
    label, site, split = (places.of.get(role) for role in ("label", "site", "split"))
    entries = []
    for number, row in numbered:
        if not any(row[place] for place in used):
            continue
        entry = Entry(f"{source} row {number}", "", "", "" if label is None else row[label], cells=row)
        entry.fault = _unreadable(row, header, used)
        if entry.fault is None:
            written = row[places.of["image"]]
            found = (written, str(number), None) if written in stored else paths.locate(written)
            entry.image, entry.name, entry.fault = found
            entry.owner, entry.fallback = owner_in(row), group_in(row)
            entry.case = row[places.of["case"]] if "case" in places.of else ""
            entry.site = "" if site is None else row[site]
            entry.split = "" if split is None else row[split]
        else:
            entry.label = ""
        entries.append(entry)
    _refuse_masks(entries, classes)

    notes = places.notes
    if paths.other_extensions:
        notes.append(f"These images were found with another extension: {some(paths.other_extensions)}.")
    if "patient" not in places.of and (unused := [n for at, n in enumerate(header) if n and at not in used]):
        notes.append(f"If one of these columns names patients, set data.columns.patient: {some(unused)}.")
    label_header = "" if label is None else header[label]
    return Listing(entries, (), tuple(notes), header, class_columns, label_header)


def _find_header(path: Path, columns: Columns) -> Table:
    """The header has an image column, and a label column or else room for a column per class."""
    ways = readings(path)
    widest: list[str] = []

    def has_label(cells: list[str]) -> bool:
        if len(filled := [tidy(cell)[:40] for cell in cells if cell.strip()]) > len(widest):
            widest[:] = filled
        return bool(candidates("image", cells, columns) and candidates("label", cells, columns))

    def is_wide(cells: list[str]) -> bool:
        return columns.label == "label" and len(cells) > 2 and bool(candidates("image", cells, columns))

    tables = _tables_with(has_label, ways) or _tables_with(is_wide, ways)
    if len(tables) > 1:
        raise DataError(f"Labels are in {some(tables)}. Keep one sheet, or save it as CSV.")
    if not tables:
        raise _no_header(path, columns, widest)
    return next(iter(tables.values()))


def _tables_with(is_header: Callable[[list[str]], bool], ways: list[Reading]) -> dict[str, Table]:
    tables: dict[str, Table] = {}
    for source, read in ways:
        if source in tables:
            continue
        rows = read()
        try:
            for number, cells in enumerate(itertools.islice(rows, MAX_ROWS_ABOVE_HEADER + 1), 1):
                if is_header(cells):
                    tables[source] = (source, number + 1, cells, rows)
                    break
        except csv.Error:
            continue  # Not this delimiter.
    return tables


def _no_header(path: Path | str, columns: Columns, found: Sequence[str]) -> DataError:
    if columns.label == "label" and any(re.search("mask|segmentation", bare(cell)) for cell in found):
        return DataError(
            f"{path} has a column of masks and none of labels. fedward classifies images and does no "
            "segmentation. Add a label column, or name one with data.columns.label."
        )
    return DataError(
        f'{path} has no header row with both "{columns.image}" and "{columns.label}" '
        f"(it has: {some(filter(None, found)) or 'nothing'}). Rename the columns, or set data.columns.image and "
        "data.columns.label."
    )


def _read_rows(source: str, first_row: int, header: list[str], rows: Rows) -> list[tuple[int, Row]]:
    """The rows with their numbers, each at least as long as the header."""
    names = [cell.strip() for cell in header]
    numbered: list[tuple[int, Row]] = []
    number = first_row - 1
    try:
        for number, written in enumerate(rows, first_row):
            cells = [cell.strip() for cell in written] + [""] * (len(names) - len(written))
            if not any(cells) or cells[: len(names)] == names:
                continue  # An empty row, or the header again where two tables were joined.
            if len(numbered) == MAX_IMAGES:
                raise DataError(f"{source} has over {MAX_IMAGES:,} rows, the limit. Use part of it.")
            numbered.append((number, tuple([_as_text(c) if c.startswith(("=", "'")) else c for c in cells])))
    except csv.Error as error:
        raise DataError(
            f"{source} row {number + 1}: a quotation mark is unmatched ({error}). Mend it."
        ) from None
    return numbered


def _as_text(cell: str) -> str:
    match = _KEPT_AS_TEXT.fullmatch(cell)
    return (match[1] or match[2] or "") if match else cell


def _unreadable(row: Row, header: Row, used: list[int]) -> Fault | None:
    """Why the row's cells cannot be taken at their word."""
    if any(row[len(header) :]):
        return Fault(
            "too many cells", "it has more cells than the header. Put quotes around cells that hold commas."
        )
    for place in used:
        if row[place].startswith("="):
            return Fault(
                "formula not calculated",
                f'"{header[place]}" holds the formula {row[place][:80]}, which was never calculated. '
                "Open the table in a spreadsheet program and save it again, or paste the values in.",
            )
        if row[place].startswith(_SPREADSHEET_ERRORS):
            text = f'"{header[place]}" holds the spreadsheet error {row[place][:20]}. Put the value in.'
            return Fault("spreadsheet error", text)
    return None


def _id_readers(header: Row, places: dict[str, int]) -> list[Callable[[Row], Owner | None]]:
    """Functions that give a row's patient, and its lesion or case."""

    def reader(place: int | None) -> Callable[[Row], Owner | None]:
        if place is None:
            return lambda row: None
        unit, source = unit_of_ids(header[place], ()), f'the column "{header[place]}"'
        return lambda row: Owner(row[place], unit, source)

    return [reader(places.get(role)) for role in ("patient", "group")]


def _refuse_masks(entries: list[Entry], classes: Sequence[str]) -> None:
    """A table that was made by listing a folder names the masks in it too."""
    masks = masks_among([entry.name for entry in entries], {*classes, *(entry.label for entry in entries)})
    if len(masks) < sum(bool(entry.name) for entry in entries):  # A study may be of masks alone.
        for entry in entries:
            if entry.name in masks:
                text = f'"{entry.name}" is a segmentation mask, not an image. Remove the row, or rename the file.'
                entry.fault = Fault("mask listed as an image", text)
