"""The catalogue: every image's class, patient, site and split, with no pixels."""

import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, Self, get_args

import numpy as np
from numpy.typing import NDArray

from fedward_core.errors import DataError
from fedward_core.files import write_atomically

Split = Literal["train", "val", "test"]
SPLITS: tuple[Split, ...] = get_args(Split)
FORMAT = 1


@dataclass(frozen=True, slots=True)
class Record:
    image: str
    """An absolute reference that `read_images` understands."""
    label: int
    """An index into the catalogue's classes."""
    patient: str
    """Never empty: where the data names no patient, the image stands for itself."""
    site: str | None
    split: Split
    row: str = ""
    """Where the user finds it, such as `labels.csv row 12`."""


@dataclass(frozen=True)
class Catalogue:
    classes: tuple[str, ...]
    records: tuple[Record, ...]
    generated: bool = False
    notes: tuple[str, ...] = ()
    """Sentences for the user. They may name files and patients, so they stay on this machine."""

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
        return np.array([record.label for record in self.records], dtype=np.int64)

    @property
    def patients(self) -> NDArray[np.int64]:
        """Each record's patient, numbered from 0 in order of first appearance."""
        numbers: dict[str, int] = {}
        return np.array([numbers.setdefault(r.patient, len(numbers)) for r in self.records], dtype=np.int64)

    def save(self, path: Path) -> None:
        content = {
            "format": FORMAT,
            "classes": self.classes,
            "generated": self.generated,
            "notes": self.notes,
            "records": [(r.image, r.label, r.patient, r.site, r.split, r.row) for r in self.records],
        }
        write_atomically(path, json.dumps(content))

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            content = json.loads(path.read_bytes())
            if content["format"] != FORMAT:
                raise ValueError(f"its format is {content['format']}, and this version reads {FORMAT}")
            records = tuple(Record(*fields) for fields in content["records"])
            return cls(tuple(content["classes"]), records, content["generated"], tuple(content["notes"]))
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise DataError(f"{path} is not a readable catalogue ({error}). Start the study again.") from None
