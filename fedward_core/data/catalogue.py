"""The catalogue: every image's class, patient, site and split, with no pixels."""

import json
import re
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from fedward_core.data.id_units import unit_of_ids
from fedward_core.data.listing import SPLITS, Split
from fedward_core.data.spelling import fold, some, tidy
from fedward_core.errors import DataError
from fedward_core.files import write_atomically
from fedward_core.unit import Unit

__all__ = ["NOT_LABELLED", "SPLITS", "UNNAMED", "Catalogue", "Label", "Record", "Split"]

Label = int | tuple[int, ...]
"""The index of a class or grade. With several findings it has one mark for each: 1, 0 or `NOT_LABELLED`."""
NOT_LABELLED = -1
FORMAT = 2
UNNAMED = "image:"
"""How `Record.patient` begins where the data names nobody, so that the image stands for itself."""


@dataclass(frozen=True, slots=True)
class Record:
    """One example: an image with its label, patient, site and split."""

    image: str
    """An absolute reference to the case (see `references`)."""
    label: Label
    patient: str
    """Never empty: where the data names no patient, the image stands for itself."""
    site: str | None
    split: Split
    row: str = ""
    """Where the user finds it, such as `labels.csv row 12`."""
    cells: tuple[str, ...] = field(default=(), compare=False)
    """Its whole row, if it came from a table. Other columns may identify people, so this is never saved."""


@dataclass(frozen=True)
class Catalogue:
    """The examples of one data set or site, with what is known of them as a whole."""

    classes: tuple[str, ...]
    records: tuple[Record, ...]
    generated: bool = False
    notes: tuple[str, ...] = ()
    """Sentences for the user. They may name files and patients, so they stay on this machine."""
    unit: Unit = "patient"
    """What each `Record.patient` stands for. If any image names nobody, it is `image`."""
    unit_source: str = ""
    """How the unit is known, as a phrase such as `the column "MRN"`. It names no patient."""
    header: tuple[str, ...] = field(default=(), compare=False)
    """The names of each record's `cells`."""
    task: str = "multiclass"
    """The task for which the labels were read."""
    input: str = "image"
    """What each record's case is made of, as `model.input` names it."""

    def __len__(self) -> int:
        return len(self.records)

    def split(self, name: Split) -> Self:
        return replace(self, records=tuple(record for record in self.records if record.split == name))

    @property
    def held_out(self) -> int:
        """The size of the larger of the validation and test splits."""
        return max(len(self.split("val")), len(self.split("test")))

    @property
    def images(self) -> list[str]:
        return [record.image for record in self.records]

    @property
    def labels(self) -> NDArray[np.int64]:
        """One row per record. With several findings it has a column for each, even if there is no record."""
        labels = np.array([record.label for record in self.records], dtype=np.int64)
        return labels.reshape(len(self), len(self.classes)) if self.task == "multilabel" else labels

    def without(self, findings: Collection[str]) -> Self:
        """The same records with no mark for these findings, so that they count neither for them nor against."""
        dropped = [name in findings for name in self.classes]
        if not any(dropped):
            return self

        def masked(label: Label) -> Label:
            if not isinstance(label, tuple):
                return label
            return tuple(NOT_LABELLED if drop else mark for mark, drop in zip(label, dropped, strict=True))

        return replace(self, records=tuple(replace(r, label=masked(r.label)) for r in self.records))

    def names_of(self, label: Label) -> list[str]:
        """The classes that a label says are present."""
        if isinstance(label, tuple):
            return [name for name, mark in zip(self.classes, label, strict=True) if mark == 1]
        return [self.classes[label]]

    @property
    def patients(self) -> NDArray[np.int64]:
        """Each record's patient, numbered from 0 in order of first appearance."""
        numbers: dict[str, int] = {}
        return np.array([numbers.setdefault(r.patient, len(numbers)) for r in self.records], dtype=np.int64)

    def column(self, name: str) -> list[str]:
        """Each record's cell in the table's column `name`. `site` and `split` work without a table too."""
        headers = [fold(header) for header in self.header]
        if fold(name) in headers:
            place = headers.index(fold(name))
            return [tidy(r.cells[place]) if place < len(r.cells) else "" for r in self.records]
        if fold(name) == "split":
            return [record.split for record in self.records]
        if fold(name) == "site" and any(record.site for record in self.records):
            return [record.site or "" for record in self.records]
        if not self.header:
            raise DataError(f'The data is not a table, so it has no column "{name}". Give a table of labels.')
        raise DataError(f'The table has no column "{name}". Choose from: {some(list(self.header))}.')

    def save(self, path: Path) -> None:
        content = {
            "format": FORMAT,
            "classes": self.classes,
            "task": self.task,
            "input": self.input,
            "generated": self.generated,
            "notes": self.notes,
            "unit": self.unit,
            "unit_source": self.unit_source,
            "records": [(r.image, r.label, r.patient, r.site, r.split, r.row) for r in self.records],
        }
        write_atomically(path, json.dumps(content))

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            content = json.loads(path.read_bytes())
            if content["format"] not in (1, FORMAT):
                raise ValueError(f"its format is {content['format']}, and this version reads up to {FORMAT}")
            records = tuple(
                Record(image, tuple(label) if isinstance(label, list) else label, *rest)
                for image, label, *rest in content["records"]
            )
            notes = tuple(content["notes"])
            if content["format"] == 1:
                unit, source = _unit_of_format_1(records, notes)
            else:
                unit, source = content["unit"], content["unit_source"]
            kinds = {"task": content.get("task", "multiclass"), "input": content.get("input", "image")}
            return cls(tuple(content["classes"]), records, content["generated"], notes, unit, source, **kinds)
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise DataError(f"{path} is not a readable catalogue ({error}). Start the study again.") from None


def _unit_of_format_1(records: tuple[Record, ...], notes: tuple[str, ...]) -> tuple[Unit, str]:
    """Format 1 has no unit, but its ids show images that name nobody, and its notes name the id column."""
    if any(record.patient.startswith(UNNAMED) for record in records):
        return "image", "a list of images in which some or all name no patient"
    column = re.search(r'Took the column "(.*?)" as the patient', " ".join(notes))
    unit = unit_of_ids(column[1] if column else "", (record.patient for record in records))
    return unit, f'the column "{column[1]}"' if column else "the ids in the approved list of images"
