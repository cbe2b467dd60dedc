"""Classifying a user's images with a finished study."""

import csv
import io
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from clients import model_choice
from fedward.views.base import StudyView
from fedward_core.data.sources import find_images
from fedward_core.errors import StudyError
from fedward_core.files import write_atomically
from fedward_core.text import as_cell


@dataclass(frozen=True)
class Predictions:
    images: tuple[Path, ...]
    classes: tuple[str, ...]
    probabilities: np.ndarray
    """Images x classes."""

    @property
    def labels(self) -> list[str]:
        return [self.classes[index] for index in self.probabilities.argmax(axis=1)]

    def save(self, path: Path | str) -> None:
        """As CSV: the image's path, its label, then one probability per class."""
        refuse_to_overwrite(Path(path), self.classes)
        writer = csv.writer(text := io.StringIO())
        writer.writerow(_header(self.classes))
        for image, label, row in zip(self.images, self.labels, self.probabilities, strict=True):
            writer.writerow([as_cell(str(image)), as_cell(label), *(f"{value:.7f}" for value in row)])
        write_atomically(Path(path), text.getvalue().encode(errors="surrogateescape"))


def predict(view: StudyView, paths: Sequence[Path], *, balanced: bool) -> Predictions:
    images = find_images(paths)
    alone = view.plan.settings.kind == "joint"  # Its model is at the site, so nobody else is asked.
    with nullcontext(view.site()) if alone else view.connected() as site:
        probabilities = model_choice.probabilities_of(
            site, "shared", [str(image.absolute()) for image in images]
        )
        if balanced:
            probabilities = model_choice.balanced(site, "shared", probabilities)
    return Predictions(tuple(images), view.plan.settings.classes, probabilities)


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
