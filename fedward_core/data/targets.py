"""Telling what kind of thing a label column holds: classes, grades, several findings, or none of these."""

import re
from collections import Counter
from collections.abc import Callable, Sequence

from fedward_core.data.class_names import natural_order
from fedward_core.data.columns import bare
from fedward_core.data.images import PICTURE_SUFFIXES
from fedward_core.data.spelling import fold, is_missing, name_key, number_in, some, words_in

MAX_NUMBERED_CLASSES = 20
"""More different whole numbers than this are a measurement, unless the user sets `task`."""

_LIST = re.compile(r"[\[{(](.*)[\]})]")
_NUMBERS = re.compile(r"\d+( \d+)+")
_JOINERS = re.compile(r" ?[,+/&] ?| and ")
_QUANTITY = re.compile(r"[<>~]? ?(-?[\d.,]+) ?(%|[a-zµ]{1,6}[²³23]?)?")
_GRADE_HEADER = re.compile(r".*(grade|severity|stage)|level")
_SEVERITY_WORDS = (
    ("no", "none", "normal", "healthy", "absent", "negative", "non"),
    ("doubtful", "minimal", "trace", "very"),
    ("mild", "low", "early", "slight"),
    ("moderate", "medium", "intermediate"),
    ("severe", "high", "advanced", "late", "marked"),
    ("proliferative", "proliferate", "pdr"),
)
_ROMAN = ("0", "i", "ii", "iii", "iv", "v", "vi")


def findings_in(cell: str) -> list[str]:
    """The findings in one cell: `a|b`, `a; b`, `a, b`, `['a', 'b']` or `0 5 12`."""
    if match := _LIST.fullmatch(cell):
        cell = match[1]
    separator = r"[|;\n]" if re.search(r"[|;\n]", cell) else " " if _NUMBERS.fullmatch(cell) else ","
    return [part for piece in re.split(separator, cell) if (part := piece.strip(" '\"\r"))]


def lists_findings(labels: Counter[str], is_known: Callable[[str], bool]) -> list[str]:
    """The labels that surely list several findings.

    "Carcinoma, NOS" is one class, so a comma or space counts only if every part recurs and one stands alone.
    A semicolon counts if any part recurs. A bar always does.
    """
    uses = Counter(name_key(part) for label in labels for part in findings_in(label))

    def is_list(label: str) -> bool:
        parts = findings_in(label)
        if len(parts) < 2 or is_known(label) or number_in(label) is not None:
            return False
        if "|" in label or label.startswith(("[", "{")):
            return True
        recurring = [uses[name_key(part)] > 1 for part in parts]
        return any(recurring) if ";" in label else all(recurring) and any(part in labels for part in parts)

    return list(filter(is_list, labels))


def joins_classes(labels: Counter[str]) -> list[str]:
    """The labels that join others, as `a+b` does beside `a` and `b`. Each may also be a class of its own."""
    keys = set(map(name_key, labels))
    split = {label: _JOINERS.split(fold(label)) for label in labels if number_in(label) is None}
    return [label for label, parts in split.items() if len(parts) > 1 and keys >= set(map(name_key, parts))]


def why_not_classes(labels: Counter[str], *, task_is_set: bool) -> str:
    """Why these labels cannot be classes, or nothing if they can."""
    present = [label for label in labels if not is_missing(label)]
    rows = sum(labels[label] for label in present)
    examples = some(sorted(present, key=natural_order)[:4])
    if present and all(fold(label).endswith((*PICTURE_SUFFIXES, ".nii", ".nii.gz")) for label in present):
        return (
            f"The labels are files ({examples}), as for segmentation. fedward classifies images and does no "
            "segmentation. Name a column of classes with data.columns.label."
        )
    numbers = [number_in(match[1]) for label in present if (match := _QUANTITY.fullmatch(fold(label)))]
    values = {number for number in numbers if number is not None}
    fractional = any(value != int(value) for value in values)
    crowded = len(values) > 10 or (len(values) > 3 and len(values) > rows / 2)
    many = len(values) > MAX_NUMBERED_CLASSES and not task_is_set
    if len(numbers) > 0.9 * len(present) and (many or (fractional and crowded)):
        escape = "list them under classes" if fractional else "set task=multiclass or task=ordinal"
        return (
            f"The labels are {len(values):,} different numbers ({examples}, ...), so they are a real-valued "
            f"measurement. fedward does no regression. Group them into grades, or if they are classes, {escape}."
        )
    if len(present) > max(MAX_NUMBERED_CLASSES, rows / 2) and not task_is_set:
        return (
            f"Nearly every image has a label of its own ({examples}, ...), as in a column of ids or free text. "
            "Name a column of classes with data.columns.label."
        )
    return ""


def are_grades(header: str, classes: Sequence[str]) -> bool:
    """Whether both the column's header and its values say that the classes have an order."""
    return len(classes) > 2 and bool(_GRADE_HEADER.fullmatch(bare(header))) and bool(in_order(classes))


def in_order(classes: Sequence[str]) -> tuple[str, ...]:
    """Grades from the lowest to the highest, or nothing if their names do not tell the order."""
    if all(number_in(name) is not None for name in classes):
        return tuple(sorted(classes, key=natural_order))
    words = [words_in(name) for name in classes]
    scales: tuple[Callable[[str], int | None], ...] = (
        lambda word: int(word) if word.isdecimal() else None,
        lambda word: _ROMAN.index(word) if word in _ROMAN else None,
        lambda word: next((rank for rank, level in enumerate(_SEVERITY_WORDS) if word in level), None),
    )
    for scale in scales:
        ranks = [next((rank for word in own if (rank := scale(word)) is not None), None) for own in words]
        if None not in ranks and len(set(ranks)) == len(ranks):
            return tuple(name for _, name in sorted(zip(ranks, classes, strict=True)))
    return ()
