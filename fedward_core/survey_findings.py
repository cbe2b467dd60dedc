"""What a survey's one noised sum tells a site: the consortium's class counts, and how unlike the others it is."""

import math
from pathlib import Path
from typing import Literal, Self

import numpy as np

from fedward_core.files import is_present, write_atomically
from fedward_core.folders import StudyFolder
from fedward_core.schema import Schema
from fedward_core.tasks import Task

_DRAWS = 400
_Z = 1.96
_MOST_ROWS = 2000
_NO_FLOOR = 1e-9


class Ranged(Schema):
    """A figure with its 95% interval."""

    value: float
    low: float
    high: float


class SurveyFindings(Schema):
    """One site's result. It stays in that site's home, since `own_counts` and `unlikeness` are not private."""

    format: Literal[1] = 1
    counts: tuple[Ranged, ...]
    """Training patients of each class at all sites. One with images of several classes counts partly to each."""
    own_counts: tuple[float, ...]
    unlikeness: Ranged | None
    """How far this site's average image is from the others', in units of the spread of its own. None if unknown."""

    def save(self, folder: Path) -> None:
        """Keep it in the study's folder at a site."""
        write_atomically(StudyFolder(folder).survey_file, self.model_dump_json(indent=2))

    @classmethod
    def load(cls, folder: Path) -> Self | None:
        """None until the survey has finished at this site."""
        path = StudyFolder(folder).survey_file
        return cls.model_validate_json(path.read_bytes()) if is_present(path) else None


def class_counts(task: Task, counts: np.ndarray) -> np.ndarray:
    """Patients by class, from a sum of the task's `count_labels`."""
    shares, patients = task.read_counts(counts, floor=_NO_FLOOR)
    return shares * patients


def noised_class_counts(task: Task, counts: np.ndarray, noise: float) -> tuple[Ranged, ...]:
    """The same with intervals, from drawing noise of this deviation again. That needs no secrecy."""
    draws = counts + noise * np.random.default_rng(0).standard_normal((_DRAWS, len(counts)))
    lows, highs = np.quantile([class_counts(task, draw) for draw in draws], [0.025, 0.975], axis=0)
    # A count that the noise took below zero is shown as 0, and may still be as large as the noise.
    highs = np.maximum(highs, _Z * noise)
    return tuple(
        Ranged(value=value, low=min(low, value), high=high)
        for value, low, high in zip(class_counts(task, counts), lows, highs, strict=True)
    )


def unlikeness(
    own: np.ndarray, others: np.ndarray, patients: float, *, noise: float, count_noise: float
) -> Ranged | None:
    """The distance between two average images, over the spread of this site's.

    `own` has a row of features for each patient here. `others` is the sum of such rows over about `patients`
    patients elsewhere. Each of its values has noise of deviation `noise`, and `patients` of `count_noise`.
    """
    if len(own) < 2 or patients <= max(4 * count_noise, 1):
        return None
    mean = own.mean(axis=0)
    centred = own - mean
    spread = float((centred**2).sum()) / (len(own) - 1)
    if not spread:
        return None
    # Features have unit length, so averages differ in direction. Using only that keeps out the noise in `patients`.
    direction = mean / max(float(np.linalg.norm(mean)), _NO_FLOOR)
    gap = others / patients
    gap = gap - (gap @ direction) * direction

    # Noise and sampling lengthen any gap. Take off what they add on average, and add up how much they vary.
    dimensions = len(gap) - 1
    by_noise = (noise / patients) ** 2
    by_sampling = 1 / len(own) + 1 / patients
    squared = float(gap @ gap) - dimensions * by_noise - by_sampling * spread
    sample = centred[:: math.ceil(len(own) / _MOST_ROWS)]
    variance = (
        2 * dimensions * by_noise**2
        + 4 * max(squared, 0) * by_noise
        + 2 * by_sampling**2 * float(((sample @ sample.T) ** 2).sum()) / (len(sample) - 1) ** 2
        + 4 * by_sampling * float(np.mean((sample @ gap) ** 2))
        + (2 * count_noise / patients * float(gap @ gap)) ** 2
    )
    margin = _Z * math.sqrt(variance)
    value, low, high = (
        math.sqrt(max(each, 0) / spread) for each in (squared, squared - margin, max(squared, 0) + margin)
    )
    return Ranged(value=value, low=low, high=high)
