"""Sorting cases into subgroups by a column of their table."""

import math
import re
from collections.abc import Sequence

import numpy as np

from fedward_core.errors import DataError

MOST_SUBGROUPS = 100
_MOST_NUMBERS_KEPT_APART = 10
_EMPTY = "(empty)"
_NO_NUMBER = {"", "na", "n/a", "nan", "none", "null", "unknown", "?", "-"}
_NUMBER = re.compile(r"[+-]?\d+([.,]\d+)?")
_DICOM_AGE = re.compile(r"(\d{3})Y")


def subgroups(column: str, cells: Sequence[str]) -> dict[str, np.ndarray]:
    """Each subgroup's rows. Spellings that differ only in case are one. Many numbers, such as ages, make quartiles."""
    numbers = [_number(cell) for cell in cells]
    if not all(map(math.isnan, numbers)) and all(
        not math.isnan(n) or cell.lower() in _NO_NUMBER for n, cell in zip(numbers, cells, strict=True)
    ):
        return _by_number(np.array(numbers))
    spelling: dict[str, str] = {}
    rows: dict[str, list[int]] = {}
    for row, cell in enumerate(cells):
        rows.setdefault(spelling.setdefault(cell.casefold(), cell or _EMPTY), []).append(row)
    if len(rows) > MOST_SUBGROUPS:
        raise DataError(
            f'The column "{column}" has {len(rows):,} different values, and the limit is {MOST_SUBGROUPS}. '
            "Choose a column that sorts the images into groups."
        )
    return {
        name: np.array(rows[name])
        for name in sorted(rows, key=lambda name: (name == _EMPTY, name.casefold()))
    }


def _by_number(numbers: np.ndarray) -> dict[str, np.ndarray]:
    missing = np.isnan(numbers)
    tops = np.unique(numbers[~missing])
    if len(tops) > _MOST_NUMBERS_KEPT_APART:
        tops = np.unique(np.quantile(numbers[~missing], [0.25, 0.5, 0.75, 1], method="lower"))
    bands, found = tops.searchsorted(numbers), {}
    for band, top in enumerate(tops):
        rows = np.flatnonzero(bands == band)
        lowest = numbers[rows].min()
        found[f"{top:.12g}" if lowest == top else f"{lowest:.12g} to {top:.12g}"] = rows
    return found | ({_EMPTY: np.flatnonzero(missing)} if missing.any() else {})


def _number(cell: str) -> float:
    if age := _DICOM_AGE.fullmatch(cell):
        return float(age[1])
    return float(cell.replace(",", ".")) if _NUMBER.fullmatch(cell) else math.nan
