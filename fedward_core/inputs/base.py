"""The type that owns how a case is read, checked, shown and given to a model."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from fedward_core.data.images import in_threads
from fedward_core.data.listing import Entry
from fedward_core.decoding import Rules
from fedward_core.errors import DataError, ModelError
from fedward_core.settings import ModelSettings

Pixels = NDArray[np.uint8]


@dataclass(frozen=True, slots=True)
class Inspection:
    """What decoding and hashing all of one case showed."""

    digest: str = ""
    """The case's `fingerprint`, or empty if it has a fault."""
    fault: str = ""
    """Why it cannot be used, in a sentence that names the file."""
    note: str = ""
    """What is odd about a usable case, as a phrase such as "is nearly blank". Alike cases get the same one."""
    part_digests: tuple[str, ...] = ()
    """The fingerprint of each of its images, if it has several."""


@dataclass(frozen=True)
class PlainReading:
    """What an export says and does about its input."""

    code: str
    """An expression in `decoding`, `path`, `size` and `rules` that gives the case's `pixels`, or all its `views`."""
    example: str
    """A value for `path`."""
    description: str
    """A sentence for the model card."""


@dataclass(frozen=True)
class Input(ABC):
    """One kind of case, as the model with these `settings` reads it.

    A case is named by a reference (`Record.image`). Whatever a method returns depends on that case and the
    settings alone, so one patient's data never changes what another contributes.
    """

    settings: ModelSettings

    noun: ClassVar[str]
    """What users call one case."""
    axes: ClassVar[int] = 2
    """How many axes one array of it has, apart from channels."""
    gathers: ClassVar[bool] = True
    """Whether a case may be made of several files."""

    @cached_property
    def rules(self) -> Rules:
        """The settings' part in decoding."""
        return Rules(self.settings.decoding, self.settings.window)

    @property
    def recipe(self) -> list[object]:
        """The settings that decide a case's `views`. Cached features are kept apart by them."""
        return [self.settings.input, self.settings.decoding, self.settings.window, self.settings.image_size]

    def refuse_unfit_model(self) -> None:
        """Raise ModelError if the model in the settings cannot take this kind of case."""
        if self.settings.is_3d:
            raise ModelError(
                f'"{self.settings.name}" takes volumes, and each case here is not one. Choose another.'
            )

    # For a network that is trained

    @property
    def shape(self) -> tuple[int, int, int]:
        """The channels, height and width of what the network's first layer takes."""
        return 3, self.settings.image_size, self.settings.image_size

    @abstractmethod
    def pixels(self, case: str) -> Pixels:
        """The case as one array of side x side x channels."""

    def read_all(self, cases: Sequence[str]) -> Pixels:
        """The `pixels` of each case, in one array."""
        channels, height, width = self.shape
        batch = np.empty((len(cases), height, width, channels), np.uint8)

        rows: dict[str, list[int]] = defaultdict(list)
        for row, case in enumerate(cases):
            rows[case].append(row)
        distinct = list(rows)

        def fill(index: int) -> None:
            batch[rows[distinct[index]]] = self.pixels(distinct[index])

        in_threads(fill, len(distinct))
        return batch

    # For a frozen backbone

    @abstractmethod
    def views(self, case: str) -> Iterator[Pixels]:
        """The images, each side x side x 3, that the backbone is shown. They are decoded as they are asked for."""

    def pool(self, features: Iterable[np.ndarray]) -> np.ndarray:
        """The case's features from those of its `views`: their mean at unit length, kept as a running sum."""
        total = reduce(np.add, (row.astype(np.float64) for row in features))
        return (total / (np.linalg.norm(total) or 1)).astype(np.float32)

    def images_of(self, case: str) -> list[str]:
        """References to the images that could each have driven the answer, if the case has any such."""
        return []

    @property
    def is_pooled(self) -> bool:
        """Whether a case reaches the network as several views, whose features are then pooled."""
        return self.gathers and self.settings.train == "head"

    # For an exported model

    @property
    @abstractmethod
    def plain_reading(self) -> PlainReading:
        """How a case is read without fedward."""

    # For checking data

    @abstractmethod
    def inspect(self, case: str) -> Inspection:
        """Decode and hash all of a case. Raises DataError if it cannot be used."""

    def inspect_all(self, cases: Sequence[str]) -> list[Inspection]:
        """An inspection of each case, with any fault in it instead of raised."""
        found = [Inspection()] * len(cases)

        def fill(index: int) -> None:
            try:
                found[index] = self.inspect(cases[index])
            except DataError as error:
                found[index] = Inspection(fault=str(error))

        in_threads(fill, len(cases))
        return found

    def count_images(self, case: str) -> int:
        """How many images a case counts as in a check's totals."""
        return 1

    def preview(self, case: str) -> Pixels:
        """One image, side x side x 3, that shows the case to a person."""
        return self.pixels(case)

    # For finding the cases among files

    @classmethod
    @abstractmethod
    def recognises(cls, files: Sequence[str], *, stated: bool) -> bool:
        """Whether files that lie together look like such a case. `stated` if the data says that they are one."""

    @classmethod
    @abstractmethod
    def stands_alone(cls, file: str) -> bool:
        """Whether this file is a whole case, whatever lies beside it."""

    @classmethod
    def case_of(cls, entry: Entry) -> str:
        """A name that the files of one case share, where no case column or folder gives one. It may be empty."""
        return ""
