"""Reading several findings for each entry, from lists in a cell or from a column for each."""

from collections import Counter
from collections.abc import Sequence

from fedward_core.data.catalogue import NOT_LABELLED, Label
from fedward_core.data.class_columns import Mark
from fedward_core.data.labelling import MAX_CLASSES, Labelling, LabelSource
from fedward_core.data.problems import WHOLE
from fedward_core.data.spelling import name_key, some, tidy
from fedward_core.data.targets import findings_in

_NO_FINDING = {"nofinding", "nofindings", "noabnormality"}
# In a list these also mean the empty set, unless the study has them as classes.
_NOTHING_FOUND = {*_NO_FINDING, "none", "normal", "negative", "healthy"}
_READ_AS = {"positive": 1, "negative": 0, "ignore": NOT_LABELLED}


def read_lists(source: LabelSource, texts: Sequence[str]) -> Labelling:
    """Each of `texts` lists findings. What it does not list is absent."""
    counts = Counter(texts)
    listed = {text: _findings_named(source, text) for text in counts}
    names: Counter[str] = Counter()
    for text, count in counts.items():
        names.update(dict.fromkeys(listed[text].values(), count))
    del names[""]
    classes, class_of = source.classes_of(names, source.listing.classes)
    if len(classes) > MAX_CLASSES and not source.wanted.classes:
        return Labelling("multilabel", classes, [None] * len(texts))

    label_of: dict[str, Label] = {}
    for text, meanings in listed.items():
        if all(meaning in class_of for meaning in meanings.values()):
            present = {class_of[meaning] for meaning in meanings.values()}
            label_of[text] = tuple(int(name in present) for name in classes)
    for position, text in enumerate(texts):
        if text not in label_of:
            written, meaning = next(pair for pair in listed[text].items() if pair[1] not in class_of)
            source.report(position, written, meaning, classes)
    return Labelling("multilabel", classes, [label_of.get(text) for text in texts], joins_rows=True)


def read_columns(
    source: LabelSource, names: list[str], marks: Sequence[tuple[Mark, ...] | None]
) -> Labelling:
    """Each row of `marks` has one for each of `names`. None has been reported already."""
    settings, remarks = source.settings, source.remarks
    classes = source.wanted.classes
    if not classes:
        classes = tuple(name for name in dict.fromkeys(names) if name_key(name) not in _NO_FINDING)
    # Aliases can give one finding several columns.
    places = {finding: [at for at, name in enumerate(names) if name == finding] for finding in classes}
    blank = settings.blank or "negative"
    values = {"yes": 1, "no": 0, "uncertain": _READ_AS[settings.uncertain], "blank": _READ_AS[blank]}
    rows = Counter(filter(None, marks))
    label_of = {
        row: tuple(max((values[row[at]] for at in own), default=NOT_LABELLED) for own in places.values())
        for row in rows
    }

    expected = {name: own for name, own in places.items() if name not in settings.unlabelled}
    remedy = "If this site does not label them, list them under data.unlabelled."
    if absent := [name for name, own in expected.items() if not own]:
        text = f"The table has no column for {some(absent)}. Add it, or map a header under data.aliases."
        remarks.problem(WHOLE, "finding without a column", f"{text} {remedy}")
    empty = [n for n, own in expected.items() if {row[at] for row in rows for at in own} == {"blank"}]
    if empty and blank == "negative":
        remarks.note(f"Every cell for {some(empty)} is blank, and so read as negative. {remedy}")
    if source.listing.task is None:
        remarks.note(f"The columns {some(classes)} were read as findings. To choose others, set classes.")
    choices: dict[Mark, str] = {"uncertain": settings.uncertain, "blank": blank}
    for mark, choice in choices.items():
        if cells := sum(count * row.count(mark) for row, count in rows.items()):
            read_as = "left out of training and scores" if choice == "ignore" else f"read as {choice}"
            remarks.note(f"{cells:,} {mark} cells were {read_as}. See data.{mark}.")
    return Labelling("multilabel", classes, [label_of[row] if row else None for row in marks])


def _findings_named(source: LabelSource, text: str) -> dict[str, str]:
    """Each finding in a cell as written, with its meaning. That is empty for a word that means "missing"."""
    if not tidy(text) and source.settings.blank == "negative":
        return {}
    parts = [text] if source.spellings.is_known(text) or not tidy(text) else findings_in(text)
    meanings = {part: source.spellings.meaning(part, none_is_a_class=True) for part in parts}
    return {
        part: meaning
        for part, meaning in meanings.items()
        if name_key(meaning) not in _NOTHING_FOUND or meaning in source.wanted.classes
    }
