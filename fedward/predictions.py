"""Classifying a user's images with a finished study."""

import csv
import io
import math
import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from itertools import batched, compress
from pathlib import Path
from typing import Any

import numpy as np

from fedward.answering import ModelInUse, in_use
from fedward.heat_maps import HeatMapper
from fedward.views.base import StudyView
from fedward_core.data.archives import MAX_BYTES_IN_MEMORY
from fedward_core.data.cases import cases_among
from fedward_core.data.in_memory import cases_in, is_pixels, store_images
from fedward_core.data.references import name_of
from fedward_core.data.sources import find_images
from fedward_core.errors import DataError, StudyError
from fedward_core.files import write_atomically
from fedward_core.fitting.decision import Calibration
from fedward_core.inputs import Input, input_for
from fedward_core.text import as_cell

NO_ANSWER = "(no answer)"
"""The label of an image that drove a model beyond the range of encrypted inference."""
_DRIVEN_BY = "driven_by"


@dataclass(frozen=True)
class Predictions:
    """A model's answers for some images."""

    images: tuple[Path, ...]
    """Each case's file, or the folder of its files. Cases given as pixels are numbered from 0."""
    classes: tuple[str, ...]
    probabilities: np.ndarray
    """Images x classes. Those of a flagged image are NaN."""
    labels: list[str]
    """Each image's answer. Several findings are joined by `|`, and none is the empty text."""
    calibration: Calibration | None = None
    """The site's recalibration and threshold, if they were applied."""
    driven_by: tuple[str, ...] = ()
    """For cases of several images: the image that by itself gives each answer the highest probability."""

    @property
    def flagged(self) -> list[Path]:
        """The images that got no answer, because they drove a model beyond the range of encrypted inference."""
        return list(compress(self.images, np.isnan(self.probabilities).all(axis=1)))

    def save(self, path: Path | str) -> None:
        """As CSV: the image's path, its label, then one probability per class."""
        refuse_to_overwrite(Path(path), self.classes)
        writer = csv.writer(text := io.StringIO())
        writer.writerow(_header(self.classes) + [_DRIVEN_BY] * bool(self.driven_by))
        for case, (image, label) in enumerate(zip(self.images, self.labels, strict=True)):
            cells = [
                as_cell(str(image)),
                as_cell(label),
                *("" if np.isnan(value) else f"{value:.7f}" for value in self.probabilities[case]),
            ]
            writer.writerow([*cells, *map(as_cell, self.driven_by[case : case + 1])])
        write_atomically(Path(path), text.getvalue().encode(errors="surrogateescape"))


def predict(
    view: StudyView,
    paths: Sequence[Any],
    *,
    model: str,
    balanced: bool,
    calibrated: bool,
    heat_maps: Path | None,
) -> Predictions:
    """Classify the images in `paths`, or given as pixels. With `heat_maps`, also draw one for each into that folder."""
    classes = view.plan.settings.classes
    reading = input_for(view.plan.settings.model)
    given = [each for value in paths for each in (value if isinstance(value, list | tuple) else [value])]
    are_files = all(isinstance(each, str | os.PathLike) for each in given)
    cases = nullcontext(_cases_in_files(given, reading)) if are_files else _cases_in_pixels(given, reading)
    with cases as (references, images), in_use(view, model, calibrated=calibrated) as used:
        mapper = HeatMapper(used, heat_maps) if heat_maps else None
        probabilities, answers = used.answer(references, balanced=balanced, mark_flagged=True)
        named = view.plan.task.indicators(answers) == 1
        # The likeliest of the classes that an answer names, or of all if it names none.
        chosen = (probabilities + named).argmax(axis=1)
        if mapper:
            mapper.draw(references, chosen)
        driven_by = _drivers(used, reading, references, chosen) if are_files else ()
    labels = [
        NO_ANSWER if np.isnan(row).all() else "|".join(compress(classes, own))
        for row, own in zip(probabilities, named, strict=True)
    ]
    return Predictions(tuple(images), classes, probabilities, labels, used.calibration, driven_by)


def _cases_in_files(paths: Sequence[Any], reading: Input) -> tuple[list[str], list[Path]]:
    """A reference to each case, and what to call it."""
    as_given = {str(file.absolute()): file for file in find_images([Path(each) for each in paths])}
    references = cases_among(as_given.values(), type(reading))
    return references, [as_given.get(case) or Path(name_of(case)) for case in references]


@contextmanager
def _cases_in_pixels(given: Sequence[Any], reading: Input) -> Iterator[tuple[list[str], list[Path]]]:
    """A reference to each case, and its number. The pixels are kept in files for the length of the block."""
    if not all(map(is_pixels, given)):
        raise DataError("Predictions need either paths, or arrays, tensors or Pillow images. Give one kind.")
    pixels = [case for each in given for case in cases_in(each, volumes=reading.axes == 3)]
    # The files are small, since a large archive would be unpacked into the user's cache and stay there.
    most_bytes = 8 * max((math.prod(np.shape(case)) for case in pixels), default=1) + 128
    per_file = max(1, MAX_BYTES_IN_MEMORY // most_bytes)
    with tempfile.TemporaryDirectory() as folder:
        references = []
        for number, cases in enumerate(batched(pixels, per_file, strict=False)):
            references += store_images(list(cases), Path(folder, f"{number}.npz"))
        yield references, [Path(str(index)) for index in range(len(pixels))]


def _drivers(used: ModelInUse, reading: Input, cases: Sequence[str], chosen: np.ndarray) -> tuple[str, ...]:
    """Score each image as a case of its own, and name the one that speaks most for its case's `chosen` class."""
    images = [reading.images_of(case) for case in cases]
    if not any(images):
        return ()
    alone = np.nan_to_num(used.answer([image for own in images for image in own], mark_flagged=True)[0])
    by_case = np.split(alone, np.cumsum([len(own) for own in images])[:-1])
    return tuple(
        own[rows[:, label].argmax()] for own, rows, label in zip(images, by_case, chosen, strict=True)
    )


def refuse_to_overwrite(path: Path, classes: Sequence[str]) -> None:
    """Earlier predictions may be replaced, but not a label table named by mistake."""
    if path.is_file():
        with path.open(newline="", encoding="utf-8", errors="replace") as file:
            if next(csv.reader([file.readline(2**16)])) in (
                [],
                _header(classes),
                [*_header(classes), _DRIVEN_BY],
            ):
                return
    if path.exists():
        raise StudyError(f"{path} exists and does not hold this study's predictions. Name another file.")


def _header(classes: Sequence[str]) -> list[str]:
    return ["image", "label", *map(as_cell, classes)]
