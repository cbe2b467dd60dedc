"""The cells of a CSV, TSV or xlsx file, as the text that a person sees in them."""

import csv
import io
import re
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path

import charset_normalizer

from fedward_core.errors import DataError

MAX_TABLE_BYTES = 2**30
MAX_SHEET_CELLS = 10_000_000

Rows = Iterator[list[str]]


def readings(path: Path) -> Iterator[tuple[str, Rows]]:
    """Each way to read `path` as rows, with a name for messages: one per sheet, or one per delimiter."""
    if path.stat().st_size > MAX_TABLE_BYTES:
        raise DataError(f"{path} is over the limit of 1 GiB for a table. Keep only the columns it needs.")
    if path.suffix.lower() in (".xlsx", ".xlsm"):
        yield from _sheets(path)
        return
    text = charset_normalizer.from_bytes(
        path.read_bytes(), cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=10, enable_fallback=False
    ).best()
    if text is None or "\0" in str(text):
        raise DataError(f"{path} holds bytes that are not text. Save the table as CSV UTF-8 or as .xlsx.")
    for delimiter in ",;\t|":
        # Strict, or a stray quotation mark would silently take in the rows below it. Padding after a
        # closing mark is harmless, though, and a strict reader would refuse it.
        lines = io.StringIO(re.sub(f'" +(?=[{delimiter}\\r\\n]|$)', '"', str(text)), newline="")
        yield path.name, csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)


def _sheets(path: Path) -> Iterator[tuple[str, Rows]]:
    import openpyxl

    try:
        with zipfile.ZipFile(path) as packed:
            if sum(entry.file_size for entry in packed.infolist()) > MAX_TABLE_BYTES // 4:
                raise ValueError("it unpacks to over 256 MiB")
        with warnings.catch_warnings(action="ignore"):  # About styles and extensions, which do not matter.
            book = openpyxl.load_workbook(path, data_only=True)
    except Exception as error:  # The zip and XML layers each have their own errors.
        raise DataError(f"{path} is not a readable workbook ({error}). Save it as CSV UTF-8.") from None
    sheets = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
    for sheet in sheets:
        if sheet.max_row * sheet.max_column > MAX_SHEET_CELLS:
            raise DataError(
                f"{path} spans {sheet.dimensions}, over {MAX_SHEET_CELLS:,} cells. Save it as CSV."
            )
        # A value merged down over several rows belongs to each of them.
        for merged in list(sheet.merged_cells.ranges):
            sheet.unmerge_cells(merged.coord)
            first = sheet.cell(merged.min_row, merged.min_col)
            for row in range(merged.min_row + 1, merged.max_row + 1):
                sheet.cell(row, merged.min_col, first.value).number_format = first.number_format
        name = f'{path.name} sheet "{sheet.title}"' if len(sheets) > 1 else path.name
        yield name, ([_shown(cell.value, cell.number_format) for cell in row] for row in sheet.iter_rows())


def _shown(value: object, number_format: str) -> str:
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float) and value == int(value):
        # The id 007 is stored as the number 7 with the format 000.
        return str(int(value)).zfill(len(number_format) if re.fullmatch("0+", number_format) else 0)
    return "" if value is None else str(value)
