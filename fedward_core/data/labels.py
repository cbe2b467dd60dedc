"""From what a source says about each image to the study's task, classes and labels."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from fedward_core.data import targets
from fedward_core.data.catalogue import NOT_LABELLED, Label
from fedward_core.data.class_columns import Mark, mark_in
from fedward_core.data.class_names import Spellings, classes_from, none_is_a_grade, query_near_spellings
from fedward_core.data.columns import bare
from fedward_core.data.listing import Listing
from fedward_core.data.problems import WHOLE, Remarks
from fedward_core.data.spelling import name_key, some, tidy
from fedward_core.settings import DataSettings

MAX_CLASSES = 1000

_NO_FINDING = {"nofinding", "nofindings", "noabnormality"}
# Beside findings these also mean the empty set, unless the study lists them as classes.
_NOTHING_FOUND = {*_NO_FINDING, "none", "normal", "negative", "healthy"}
_READER_HEADERS = {"rater", "raterid", "reader", "readerid", "annotator", "annotatorid", "grader", "observer"}
_SEVERAL = "several labels in a cell"


@dataclass(frozen=True)
class Wanted:
    """What the study has already fixed. Whatever is empty is read from the data."""

    classes: tuple[str, ...] = ()
    task: str | None = None
    labelled: bool = True
    """False where only the numbers of images matter, as for a site's card, which is made before any study."""


@dataclass(frozen=True)
class Labelling:
    """The task, the classes, and each entry's label, which is None where it has none that can be used."""

    task: str
    classes: tuple[str, ...]
    labels: Sequence[Label | None]
    joins_rows: bool = False
    """Whether an image may have several rows, each with some of its findings."""


def read_labels(listing: Listing, settings: DataSettings, wanted: Wanted, remarks: Remarks) -> Labelling:
    """Read the labels for `wanted.task`. If that is not set, it is the one that the data clearly has."""
    if not wanted.labelled:
        return Labelling("multiclass", ("any",), [0] * len(listing.entries), joins_rows=True)
    reader = _Reader(listing, settings, wanted, remarks)
    task = wanted.task or listing.task
    labelling = reader.from_columns(task) if listing.class_columns else reader.from_cells(task)
    reader.spellings.note_unused(remarks)
    counted = len(labelling.classes)
    if listing.entries and not wanted.classes and not reader.refused and not 2 <= counted <= MAX_CLASSES:
        remarks.problem(
            WHOLE,
            "number of classes",
            f"The classes found are: {some(labelling.classes) or 'none'}. A study needs 2 to {MAX_CLASSES}. "
            "Check the label column, or name the folder of class folders.",
        )
    return labelling


class _Reader:
    """Holds what the ways of reading labels have in common."""

    def __init__(self, listing: Listing, settings: DataSettings, wanted: Wanted, remarks: Remarks) -> None:
        self._listing = listing
        self._entries = listing.entries
        self._settings = settings
        self._wanted = wanted
        self._remarks = remarks
        self.spellings = Spellings(settings.aliases, wanted.classes)
        self.refused = False

    def from_cells(self, task: str | None) -> Labelling:
        """Labels from a label column, or from folder names."""
        texts = [entry.label for entry in self._entries]
        counts = Counter(texts)
        several = targets.lists_findings(counts, self.spellings.is_known)
        # A few lists among very many single labels are more likely slips than a sign of the task.
        common = sum(counts[label] for label in several) > len(texts) / 50
        if task == "multilabel" or (task is None and (common or self._has_a_row_per_finding())):
            return self._findings(texts)
        if task is None and not self._wanted.classes and self._listing.header:
            several += [
                label for label in targets.joins_classes(counts) if not self.spellings.is_known(label)
            ]
        return self._one_class_each(texts, task, set(several))

    def from_columns(self, task: str | None) -> Labelling:
        """Labels from a column for each class."""
        names = [self.spellings.meaning(name) or name for name in self._listing.class_columns]
        marks = [self._marks(position) for position in range(len(self._entries))]
        sound = [row for row in marks if row is not None]
        odd = sum(row.count("yes") != 1 or "uncertain" in row for row in sound)
        # A table that is one-hot but for a slip or two has slips, not several findings.
        if task == "multilabel" or (task is None and odd > len(sound) / 20):
            return self._finding_columns(names, marks)
        self._remarks.note(f"The one-hot columns {some(names)} were read as the classes.")
        texts = []
        for position, row in enumerate(marks):
            ticked = [name for name, mark in zip(names, row, strict=True) if mark == "yes"] if row else []
            if row and (len(ticked) != 1 or "uncertain" in row):
                text = f"it has {len(ticked)} of the one-hot columns set, not exactly one. Correct the row."
                self._remarks.problem(
                    position, "not one-hot", f"{text} For several findings, set task=multilabel."
                )
            texts.append(ticked[0] if len(ticked) == 1 else None)
        order = [name for name in dict.fromkeys(names) if name in texts]
        self.spellings = Spellings({}, self._wanted.classes or order)
        return self._one_class_each(texts, task, set(), order)

    def _one_class_each(
        self, texts: Sequence[str | None], task: str | None, several: set[str], order: Sequence[str] = ()
    ) -> Labelling:
        counts = Counter(text for text in texts if text is not None and text not in several)
        graded = none_is_a_grade(counts)
        meanings = {text: self.spellings.meaning(text, none_is_a_class=graded) for text in counts}
        names: Counter[str] = Counter()
        for text, count in counts.items():
            names[meanings[text]] += count
        del names[""]
        order = order or self._listing.classes
        from_data = not (self._wanted.classes or order)
        if from_data and (why := targets.why_not_classes(names, task_is_set=task is not None)):
            self._remarks.problem(WHOLE, "labels are not classes", why)
            self.refused = True
            return Labelling(task or "multiclass", (), [None] * len(texts))
        classes, class_of = self._classes(names, order)
        if task is None and targets.are_grades(self._listing.label_header, classes):
            task = "ordinal"
        if task == "ordinal" and not self._wanted.classes and not self._listing.classes:
            classes = self._grades(classes)
        indices = {name: index for index, name in enumerate(classes)}
        label_of = {text: indices.get(class_of.get(name, "")) for text, name in meanings.items()}
        labels = [None if text is None else label_of.get(text) for text in texts]
        for position, written in enumerate(texts):
            if written in several:
                remedy = (
                    "For several findings, set task=multilabel. If it is one class, list it under classes."
                )
                self._remarks.problem(
                    position, _SEVERAL, f'"{written}" is several labels in one cell. {remedy}'
                )
            elif written is not None and labels[position] is None:
                self._report(position, written, meanings[written], classes)
        return Labelling(task or "multiclass", classes, labels)

    def _findings(self, texts: Sequence[str]) -> Labelling:
        """Each cell lists findings. What it does not list is absent."""
        counts = Counter(texts)
        parts = {t: [t] if self.spellings.is_known(t) else targets.findings_in(t) for t in counts}
        meanings = {part: self._finding(part) for own in parts.values() for part in own}
        names: Counter[str] = Counter()
        for text, count in counts.items():
            names.update({meanings[part] or "": count for part in parts[text]})
        del names[""]
        classes, class_of = self._classes(names, self._listing.classes)
        indices = {name: index for index, name in enumerate(classes)}
        label_of: dict[str, Label] = {}
        unusable: dict[str, str] = {}
        for text, own in parts.items():
            faulty = [
                p for p in own if meanings[p] is not None and class_of.get(meanings[p] or "") not in indices
            ]
            if faulty or not (own or tidy(text) or self._settings.blank == "negative"):
                unusable[text] = faulty[0] if faulty else ""
                continue
            present = {indices[class_of[name]] for part in own if (name := meanings[part])}
            label_of[text] = tuple(int(index in present) for index in range(len(classes)))
        for position, text in enumerate(texts):
            if text in unusable:
                self._report(position, unusable[text], meanings.get(unusable[text]) or "", classes)
        return Labelling("multilabel", classes, [label_of.get(text) for text in texts], joins_rows=True)

    def _finding(self, part: str) -> str | None:
        """The finding that `part` names, None if it says that nothing was found, or empty if it is missing."""
        name = self.spellings.meaning(part, none_is_a_class=True)
        return None if name_key(name) in _NOTHING_FOUND and name not in self._wanted.classes else name

    def _finding_columns(self, names: list[str], marks: list[list[Mark] | None]) -> Labelling:
        classes = self._wanted.classes or tuple(
            n for n in dict.fromkeys(names) if name_key(n) not in _NO_FINDING
        )
        places = [[at for at, name in enumerate(names) if name == finding] for finding in classes]
        declared = set(self._settings.unlabelled)
        if absent := [
            name for name, own in zip(classes, places, strict=True) if not own and name not in declared
        ]:
            self._remarks.problem(
                WHOLE,
                "finding without a column",
                f"The table has no column for {some(absent)}. Add it, or map a header under data.aliases. If this "
                "site does not label a finding, list it under data.unlabelled.",
            )
        choices = {"positive": 1, "negative": 0, "ignore": NOT_LABELLED}
        uncertain, blank = self._settings.uncertain, self._settings.blank or "negative"
        values = {"yes": 1, "no": 0, "uncertain": choices[uncertain], "blank": choices[blank]}
        label_of = {
            row: tuple(max((values[row[at]] for at in own), default=NOT_LABELLED) for own in places)
            for row in {tuple(row) for row in marks if row}
        }
        if self._listing.task is None:
            self._remarks.note(
                f"The columns {some(classes)} were read as findings. To choose others, set classes."
            )
        blanks = [
            name
            for name, own in zip(classes, places, strict=True)
            if own and name not in declared and all(row[at] == "blank" for row in marks if row for at in own)
        ]
        if blanks and blank == "negative":
            self._remarks.note(
                f"Every cell for {some(blanks)} is blank, and so read as negative. If this site does not label "
                "them, list them under data.unlabelled."
            )
        seen: Counter[str] = Counter(mark for row in marks if row for mark in row)
        for mark, choice in (("uncertain", uncertain), ("blank", blank)):
            if seen[mark]:
                read_as = "left out of training and scores" if choice == "ignore" else f"read as {choice}"
                self._remarks.note(f"{seen[mark]:,} {mark} cells were {read_as}. See data.{mark}.")
        return Labelling("multilabel", classes, [label_of[tuple(row)] if row else None for row in marks])

    def _marks(self, position: int) -> list[Mark] | None:
        entry, columns = self._entries[position], self._listing.class_columns
        if entry.fault and entry.fault.kind in (
            "too many cells",
            "formula not calculated",
            "spreadsheet error",
        ):
            return None
        marks = [mark_in(entry.cells[place]) for place in columns.values()]
        if None in marks:
            name, place = list(columns.items())[marks.index(None)]
            text = f'"{name}" is "{entry.cells[place]}". Write 1, 0, -1 for uncertain, or nothing.'
            self._remarks.problem(position, "not 1 or 0", text)
            return None
        return [mark for mark in marks if mark]

    def _has_a_row_per_finding(self) -> bool:
        """Images that recur with other labels. Rare ones are slips, and with two classes they contradict."""
        labels = defaultdict(set)
        for entry in self._entries if self._listing.header else ():
            labels[entry.image].add(entry.label)
        labels.pop("", None)
        recurring = [own for own in labels.values() if len(own) > 1 and len(set(map(name_key, own))) > 1]
        by_reader = not _READER_HEADERS.isdisjoint(map(bare, self._listing.header))
        different = len({name_key(label) for own in recurring for label in own})
        return len(recurring) >= max(3, len(labels) / 20) and different > 2 and not by_reader

    def _classes(self, names: Counter[str], order: Sequence[str]) -> tuple[tuple[str, ...], dict[str, str]]:
        """The classes, and the class of each of `names` that has one."""
        if self._wanted.classes:
            return self._wanted.classes, {name: name for name in self._wanted.classes}
        class_of = classes_from(names, [self.spellings.meaning(name) or name for name in order])
        sizes = dict.fromkeys(class_of.values(), 0)
        if not order and len(sizes) <= MAX_CLASSES:
            for name, count in names.items():
                sizes[class_of[name]] += count
            query_near_spellings(sizes, self._remarks)
        return tuple(sizes), class_of

    def _grades(self, classes: tuple[str, ...]) -> tuple[str, ...]:
        if ordered := targets.in_order(classes):
            self._remarks.note(
                f"The grades are, from the lowest: {some(ordered)}. To change that, set classes."
            )
            return ordered
        text = f"The order of the grades {some(classes)} is not clear. List them under classes, lowest first."
        self._remarks.problem(WHOLE, "order of grades", text)
        return classes

    def _report(self, position: int, written: str, meaning: str, classes: Sequence[str]) -> None:
        if meaning:
            text = f'label "{written}" is not one of the study\'s classes ({some(classes)}).'
            self._remarks.problem(
                position, "unknown label", f"{text} Correct it, or map it under data.aliases."
            )
        elif tidy(written):
            text = f'it has no label: "{written}" means that the value is missing. Fill it in, or remove the row.'
            self._remarks.problem(position, "no label", f"{text} If it is a class, list it under classes.")
        elif not self._entries[position].fault:
            self._remarks.problem(position, "no label", "it has no label. Fill it in, or remove the row.")
