"""The cells of a CSV, TSV or xlsx file, as the text that a person sees in them."""

import csv
import io
import re
import warnings
import zipfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import charset_normalizer

from fedward_core.errors import DataError

if TYPE_CHECKING:
    from openpyxl.worksheet.worksheet import Worksheet

MAX_TABLE_BYTES = 2**30
MAX_SHEET_CELLS = 10_000_000

Rows = Iterator[list[str]]
Reading = tuple[str, Callable[[], Rows]]
"""A name for messages, and a function that gives the rows from the top."""


def readings(path: Path) -> list[Reading]:
    """Each way to read `path` as rows: one per sheet, or one per delimiter."""
    if path.stat().st_size > MAX_TABLE_BYTES:
        raise DataError(f"{path} is over the limit of 1 GiB for a table. Keep only the columns it needs.")
    if path.suffix.lower() in (".xlsx", ".xlsm"):
        return _sheets(path)
    fitting = charset_normalizer.from_bytes(
        path.read_bytes(), cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=10, enable_fallback=False
    )
    # Any bytes read as Windows-1252, and the library's best guess can be that even for valid UTF-8.
    text = min(fitting, key=lambda match: match.encoding != "utf_8", default=None)
    if text is None or "\0" in str(text):
        raise DataError(f"{path} holds bytes that are not text. Save the table as CSV UTF-8 or as .xlsx.")
    return [(path.name, partial(_delimited, str(text), delimiter)) for delimiter in ",;\t|"]


def _delimited(text: str, delimiter: str) -> Rows:
    # Strict, or a stray quotation mark would silently take in the rows below it. Padding after a
    # closing mark is harmless, though, and a strict reader would refuse it.
    lines = io.StringIO(re.sub(f'" +(?=[{delimiter}\\r\\n]|$)', '"', text), newline="")
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)


def _sheets(path: Path) -> list[Reading]:
    import openpyxl

    try:
        with zipfile.ZipFile(path) as packed:
            if sum(entry.file_size for entry in packed.infolist()) > MAX_TABLE_BYTES // 4:
                raise ValueError("it unpacks to over 256 MiB")
            parts = (name for name in packed.namelist() if name.startswith("xl/worksheets/"))
            has_formulas = any(re.search(rb"<(\w+:)?f[ >/]", packed.read(name)) for name in parts)
            awaits_calculation = b'fullCalcOnLoad="1"' in packed.read("xl/workbook.xml")
        with warnings.catch_warnings(action="ignore"):  # About styles and extensions, which do not matter.
            book = openpyxl.load_workbook(path, data_only=True)
            formulas = openpyxl.load_workbook(path) if has_formulas else None
    except Exception as error:  # The zip and XML layers each have their own errors.
        raise DataError(f"{path} is not a readable workbook ({error}). Save it as CSV UTF-8.") from None
    sheets = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
    found: list[Reading] = []
    for sheet in sheets:
        if sheet.max_row * sheet.max_column > MAX_SHEET_CELLS:
            raise DataError(
                f"{path} spans {sheet.dimensions}, over {MAX_SHEET_CELLS:,} cells. Save it as CSV."
            )
        if formulas:
            _show_uncalculated(sheet, formulas[sheet.title], awaits_calculation=awaits_calculation)
        # A value merged down over several rows belongs to each of them.
        for merged in list(sheet.merged_cells.ranges):
            sheet.unmerge_cells(merged.coord)
            first = sheet.cell(merged.min_row, merged.min_col)
            for row in range(merged.min_row + 1, merged.max_row + 1):
                sheet.cell(row, merged.min_col, first.value).number_format = first.number_format
        name = f'{path.name} sheet "{sheet.title}"' if len(sheets) > 1 else path.name
        found.append((name, partial(_rows_of, sheet)))
    return found


def _rows_of(sheet: Worksheet) -> Rows:
    return ([_shown(cell.value, cell.number_format) for cell in row] for row in sheet.iter_rows())


def _show_uncalculated(sheet: Worksheet, formulas: Worksheet, *, awaits_calculation: bool) -> None:
    """Put each formula that has no result in its cell, so that it is not taken for a blank or a zero.

    Libraries that write workbooks calculate nothing. They store no result, or 0 in every formula, and ask the
    spreadsheet program to calculate on opening.
    """
    pairs = [
        (sheet.cell(cell.row, cell.column), cell.value)
        for row in formulas.iter_rows()
        for cell in row
        if cell.data_type == "f"
    ]
    all_zero = awaits_calculation and all(cell.value == 0 for cell, _ in pairs)
    for cell, formula in pairs:
        # A formula whose result is the empty text has no value either, but it has the type of a text.
        if all_zero or (cell.value is None and cell.data_type == "n"):
            cell.value = formula if isinstance(formula, str) else "=..."


def _shown(value: object, number_format: str) -> str:
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float) and value == int(value):
        # The id 007 is stored as the number 7 with the format 000.
        return str(int(value)).zfill(len(number_format) if re.fullmatch("0+", number_format) else 0)
    return "" if value is None else str(value)
