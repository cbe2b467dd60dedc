"""Reading one class or grade for each entry."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace

from fedward_core.data import targets
from fedward_core.data.class_columns import Mark
from fedward_core.data.class_names import Spellings, none_is_a_grade
from fedward_core.data.labelling import Labelling, LabelSource
from fedward_core.data.problems import WHOLE
from fedward_core.data.spelling import some

NOT_CLASSES = "labels are not classes"


def read_classes(
    source: LabelSource, texts: Sequence[str | None], task: str | None, *, several: Collection[str] = ()
) -> Labelling:
    """Each of `texts` names a class, apart from those in `several`. None has been reported already."""
    counts = Counter(text for text in texts if text is not None and text not in several)
    graded = none_is_a_grade(counts)
    meanings = {text: source.spellings.meaning(text, none_is_a_class=graded) for text in counts}
    names: Counter[str] = Counter()
    for text, count in counts.items():
        names[meanings[text]] += count
    del names[""]
    from_labels = not (source.wanted.classes or source.listing.classes)
    if from_labels and (why := targets.why_not_classes(names, task_is_set=task is not None)):
        source.remarks.problem(WHOLE, NOT_CLASSES, why)
        return Labelling(task or "multiclass", (), [None] * len(texts))
    classes, class_of = source.classes_of(names, source.listing.classes)
    if task is None and targets.are_grades(source.listing.label_header, classes):
        task = "ordinal"
    if task == "ordinal" and from_labels:
        classes = _grades(source, classes)

    indices = {name: index for index, name in enumerate(classes)}
    label_of = {text: indices.get(class_of.get(name, "")) for text, name in meanings.items()}
    labels = [None if text is None else label_of.get(text) for text in texts]
    for position, written in enumerate(texts):
        if written in several:
            text = (
                f'"{written}" is several labels in one cell. For several findings, set task=multilabel. '
                "If it is one class, list it under classes."
            )
            source.remarks.problem(position, "several labels in a cell", text)
        elif written is not None and labels[position] is None:
            source.report(position, written, meanings[written], classes)
    return Labelling(task or "multiclass", classes, labels)


def read_one_hot(
    source: LabelSource, names: list[str], marks: Sequence[tuple[Mark, ...] | None], task: str | None
) -> Labelling:
    """Each row of `marks` has one "yes", under its class among `names`. A column without any is no class."""
    source.remarks.note(f"The one-hot columns {some(names)} were read as the classes.")
    texts: list[str | None] = [None] * len(marks)
    for position, row in enumerate(marks):
        if row and is_one_hot(row):
            texts[position] = names[row.index("yes")]
        elif row:
            text = (
                f"it has {row.count('yes')} of the one-hot columns set, not exactly one. Correct the row. "
                "For several findings, set task=multilabel."
            )
            source.remarks.problem(position, "not one-hot", text)
    used = set(texts)
    order = tuple(name for name in dict.fromkeys(names) if name in used)
    spellings = Spellings({}, source.wanted.classes or order)  # The aliases were applied to the headers.
    return read_classes(
        replace(source, listing=replace(source.listing, classes=order), spellings=spellings), texts, task
    )


def is_one_hot(row: tuple[Mark, ...]) -> bool:
    """Whether the row surely has exactly one class."""
    return row.count("yes") == 1 and "uncertain" not in row


def _grades(source: LabelSource, classes: tuple[str, ...]) -> tuple[str, ...]:
    if ordered := targets.in_order(classes):
        source.remarks.note(f"The grades are, from the lowest: {some(ordered)}. To change that, set classes.")
        return ordered
    text = f"The order of the grades {some(classes)} is not clear. List them under classes, lowest first."
    source.remarks.problem(WHOLE, "order of grades", text)
    return classes
