"""Choosing how to read a source's labels: as the study's task says, or as the data clearly has them."""

from collections import Counter, defaultdict

from fedward_core.data import findings, single_labels, targets
from fedward_core.data.class_columns import Mark, mark_in
from fedward_core.data.class_names import Spellings
from fedward_core.data.columns import bare
from fedward_core.data.labelling import MAX_CLASSES, Labelling, LabelSource, Wanted
from fedward_core.data.listing import Listing
from fedward_core.data.problems import WHOLE, Remarks
from fedward_core.data.spelling import name_key, some
from fedward_core.settings import DataSettings

_READER_HEADERS = {"rater", "raterid", "reader", "readerid", "annotator", "annotatorid", "grader", "observer"}


def read_labels(listing: Listing, settings: DataSettings, wanted: Wanted, remarks: Remarks) -> Labelling:
    """The task, the classes and each entry's label."""
    if not wanted.labelled:
        return Labelling("multiclass", ("any",), [0] * len(listing.entries), joins_rows=True)
    source = LabelSource(listing, settings, wanted, Spellings(settings.aliases, wanted.classes), remarks)
    read = _from_columns if listing.class_columns else _from_cells
    labelling = read(source, wanted.task or listing.task)
    source.spellings.note_unused(remarks)
    refused = any(problem.kind == single_labels.NOT_CLASSES for problem in remarks.problems)
    if listing.entries and not (wanted.classes or refused or 2 <= len(labelling.classes) <= MAX_CLASSES):
        remarks.problem(
            WHOLE,
            "number of classes",
            f"The classes found are: {some(labelling.classes) or 'none'}. A study needs 2 to {MAX_CLASSES}. "
            "Check the label column, or name the folder of class folders.",
        )
    return labelling


def _from_cells(source: LabelSource, task: str | None) -> Labelling:
    """Labels from a label column, or from folder names."""
    listing, is_known = source.listing, source.spellings.is_known
    texts = [entry.label for entry in listing.entries]
    counts = Counter(texts)
    several = set(targets.lists_findings(counts, is_known))
    # A few lists among very many single labels are more likely slips than a sign of the task.
    common = sum(counts[label] for label in several) > len(texts) / 50
    if task == "multilabel" or (task is None and (common or _has_a_row_per_finding(listing))):
        return findings.read_lists(source, texts)
    if task is None and not source.wanted.classes and listing.header:
        several.update(label for label in targets.joins_classes(counts) if not is_known(label))
    return single_labels.read_classes(source, texts, task, several=several)


def _from_columns(source: LabelSource, task: str | None) -> Labelling:
    """Labels from a column for each class."""
    names = [source.spellings.meaning(name) or name for name in source.listing.class_columns]
    marks = [_marks(source, position) for position in range(len(source.listing.entries))]
    one_hot = Counter(map(single_labels.is_one_hot, filter(None, marks)))
    # A table that is one-hot but for a slip or two has slips, not several findings.
    if task == "multilabel" or (task is None and one_hot[False] > one_hot.total() / 20):
        return findings.read_columns(source, names, marks)
    return single_labels.read_one_hot(source, names, marks, task)


def _marks(source: LabelSource, position: int) -> tuple[Mark, ...] | None:
    """An entry's mark in each class's column, or None if a cell holds something else."""
    entry, columns = source.listing.entries[position], source.listing.class_columns
    marks = [mark_in(entry.cells[place]) for place in columns.values()]
    if None not in marks:
        return tuple(filter(None, marks))
    if not entry.fault:
        name, place = list(columns.items())[marks.index(None)]
        text = f'"{name}" is "{entry.cells[place]}". Write 1, 0, -1 for uncertain, or nothing.'
        source.remarks.problem(position, "not 1 or 0", text)
    return None


def _has_a_row_per_finding(listing: Listing) -> bool:
    """Whether images recur with other labels. Rare ones are slips, and with two classes they contradict."""
    if not listing.header or not _READER_HEADERS.isdisjoint(map(bare, listing.header)):
        return False
    labels = defaultdict(set)
    for entry in listing.entries:
        labels[entry.image].add(entry.label)
    labels.pop("", None)
    recurring = [own for own in labels.values() if len(own) > 1 and len(set(map(name_key, own))) > 1]
    different = {name_key(label) for own in recurring for label in own}
    return len(recurring) >= max(3, len(labels) / 20) and len(different) > 2
