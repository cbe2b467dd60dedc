"""Tables with a column for each class: one-hot, or several findings in CheXpert's way."""

import functools
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Literal

from fedward_core.data.columns import bare
from fedward_core.data.spelling import fold, is_missing, name_key

Mark = Literal["yes", "no", "uncertain", "blank"]

_MARKS: dict[Mark, set[str]] = {
    "yes": {"1", "true", "yes", "y", "x", "positive", "present"},
    "no": {"0", "false", "no", "n", "negative", "absent"},
    "uncertain": {"-1", "uncertain", "u", "?", "unsure"},
}
# Columns that often hold only 0 and 1, but describe the patient or the picture.
_NOT_A_CLASS = re.compile(
    r"(patient|is)?(sex|gender|male|female|age)|fold|kfold|followup#?|index|unnamed\d*|view(position)?|laterality"
    r"|(is)?(train|test|valid|frontal|smoker)|ap/pa|frontal/lateral|notes?|comments?|.*(id|idx)\d"
)


@functools.lru_cache(maxsize=1024)
def mark_in(cell: str) -> Mark | None:
    """What a cell in a class's column says, or None if it is not a mark at all."""
    key = name_key(cell) or fold(cell)
    mark = next((mark for mark, spellings in _MARKS.items() if key in spellings), None)
    return mark or ("blank" if is_missing(cell) else None)


def find_class_columns(
    free: Mapping[str, int], rows: Sequence[Sequence[str]], classes: Sequence[str], aliases: Mapping[str, str]
) -> dict[str, int]:
    """Which of the `free` columns each stand for a class. Without known `classes`, there must be two or more."""
    if classes:
        known = set(map(name_key, [*classes, *aliases]))
        return {name: place for name, place in free.items() if name_key(name) in known}
    found = {}
    for name, place in free.items():
        cells = Counter(row[place] for row in rows)
        filled = sum(count for cell, count in cells.items() if mark_in(cell) != "blank")
        odd = {cell: count for cell, count in cells.items() if not mark_in(cell) and cell[0] not in "=#"}
        # A few slips do not hide the column: they are reported by row. Other whole numbers mean that it counts.
        counted = sum(count for cell, count in odd.items() if cell.removesuffix(".0").isdecimal())
        marks = sum(odd.values()) < filled / 2 and counted <= filled / 20
        if marks and not _NOT_A_CLASS.fullmatch(bare(name)):
            found[name] = place
    return found if len(found) > 1 else {}
