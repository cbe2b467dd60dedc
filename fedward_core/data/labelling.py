"""What every way of reading labels starts from, and what it gives."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from fedward_core.data.catalogue import Label
from fedward_core.data.class_names import Spellings, classes_from, query_near_spellings
from fedward_core.data.listing import Listing
from fedward_core.data.problems import Remarks
from fedward_core.data.spelling import some, tidy
from fedward_core.settings import DataSettings

MAX_CLASSES = 1000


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


@dataclass(frozen=True)
class LabelSource:
    """A listing, with all that says how to read its labels."""

    listing: Listing
    settings: DataSettings
    wanted: Wanted
    spellings: Spellings
    remarks: Remarks

    def classes_of(self, names: Counter[str], order: Sequence[str]) -> tuple[tuple[str, ...], dict[str, str]]:
        """The classes, and the class of each of `names` that has one. `order` is the source's own, if any."""
        if self.wanted.classes:
            return self.wanted.classes, {name: name for name in self.wanted.classes}
        class_of = classes_from(names, [self.spellings.meaning(name) or name for name in order])
        sizes = dict.fromkeys(class_of.values(), 0)
        if not order and len(sizes) <= MAX_CLASSES:
            for name, count in names.items():
                sizes[class_of[name]] += count
            query_near_spellings(sizes, self.remarks)
        return tuple(sizes), class_of

    def report(self, position: int, written: str, meaning: str, classes: Sequence[str]) -> None:
        """Say why an entry's label is no class. `meaning` is empty if it stands for a missing value."""
        if meaning:
            text = f'label "{written}" is not one of the study\'s classes ({some(classes)}).'
            self.remarks.problem(
                position, "unknown label", f"{text} Correct it, or map it under data.aliases."
            )
        elif tidy(written):
            text = f'it has no label: "{written}" means that the value is missing. Fill it in, or remove the row.'
            self.remarks.problem(position, "no label", f"{text} If it is a class, list it under classes.")
        elif not self.listing.entries[position].fault:
            self.remarks.problem(position, "no label", "it has no label. Fill it in, or remove the row.")
