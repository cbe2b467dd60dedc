"""Classifying a user's images with a finished study."""

import csv
import io
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from pathlib import Path

import numpy as np

from fedward.answering import in_use
from fedward.heat_maps import HeatMapper
from fedward.views.base import StudyView
from fedward_core.data.sources import find_images
from fedward_core.errors import StudyError
from fedward_core.files import write_atomically
from fedward_core.fitting.decision import Calibration
from fedward_core.text import as_cell


@dataclass(frozen=True)
class Predictions:
    """A model's answers for some images."""

    images: tuple[Path, ...]
    classes: tuple[str, ...]
    probabilities: np.ndarray
    """Images x classes."""
    labels: list[str]
    """Each image's answer. Several findings are joined by `|`, and none is the empty text."""
    calibration: Calibration | None = None
    """The site's recalibration and threshold, if they were applied."""

    def save(self, path: Path | str) -> None:
        """As CSV: the image's path, its label, then one probability per class."""
        refuse_to_overwrite(Path(path), self.classes)
        writer = csv.writer(text := io.StringIO())
        writer.writerow(_header(self.classes))
        for image, label, row in zip(self.images, self.labels, self.probabilities, strict=True):
            writer.writerow([as_cell(str(image)), as_cell(label), *(f"{value:.7f}" for value in row)])
        write_atomically(Path(path), text.getvalue().encode(errors="surrogateescape"))


def predict(
    view: StudyView,
    paths: Sequence[Path],
    *,
    model: str,
    balanced: bool,
    calibrated: bool,
    heat_maps: Path | None,
) -> Predictions:
    """Classify the images in `paths`. With `heat_maps`, also draw one for each into that folder."""
    images, classes = find_images(paths), view.plan.settings.classes
    references = [str(image.absolute()) for image in images]
    with in_use(view, model, calibrated=calibrated) as used:
        mapper = HeatMapper(used, heat_maps) if heat_maps else None
        probabilities, answers = used.answer(references, balanced=balanced)
        named = view.plan.task.indicators(answers) == 1
        if mapper:
            mapper.draw(references, (probabilities + named).argmax(axis=1))
    labels = ["|".join(compress(classes, row)) for row in named]
    return Predictions(tuple(images), classes, probabilities, labels, used.calibration)


def refuse_to_overwrite(path: Path, classes: Sequence[str]) -> None:
    """Earlier predictions may be replaced, but not a label table named by mistake."""
    if path.is_file():
        with path.open(newline="", encoding="utf-8", errors="replace") as file:
            if next(csv.reader([file.readline(2**16)])) in ([], _header(classes)):
                return
    if path.exists():
        raise StudyError(f"{path} exists and does not hold this study's predictions. Name another file.")


def _header(classes: Sequence[str]) -> list[str]:
    return ["image", "label", *map(as_cell, classes)]
