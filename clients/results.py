"""The exact results that a site keeps for itself in a study's folder. Nothing here is sent anywhere."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

import numpy as np
import safetensors.numpy

from fedward_core.files import append_line, whole_lines, write_atomically
from fedward_core.schema import Schema


class CurvePoint(Schema):
    """The group's model on the site's validation images."""

    format: Literal[1] = 1
    round: int
    images: int
    accuracy: float
    loss: float

    def save(self, folder: Path) -> None:
        append_line(folder / "curve.jsonl", self.model_dump_json())


def load_curve(folder: Path) -> list[CurvePoint]:
    points = map(CurvePoint.model_validate_json, whole_lines(folder / "curve.jsonl"))
    return list({point.round: point for point in points}.values())  # A retried round is there twice.


@dataclass(frozen=True)
class Scored:
    """The site's test images, as each model scored them."""

    labels: np.ndarray
    patients: np.ndarray
    training_counts: np.ndarray
    """The site's training images per class, for the majority-class baseline."""
    probabilities: dict[str, np.ndarray]
    """By `summary.FEDERATED`, `BALANCED` and, if there is a baseline, `ALONE`."""

    def save(self, folder: Path) -> None:
        arrays = {"labels": self.labels, "patients": self.patients, "training_counts": self.training_counts}
        arrays = {
            name: np.ascontiguousarray(values) for name, values in (arrays | self.probabilities).items()
        }
        write_atomically(folder / "test.safetensors", safetensors.numpy.save(arrays, {"format": "1"}))

    @classmethod
    def load(cls, folder: Path) -> Self | None:
        path = folder / "test.safetensors"
        if not path.exists():
            return None
        arrays = safetensors.numpy.load(path.read_bytes())
        return cls(arrays.pop("labels"), arrays.pop("patients"), arrays.pop("training_counts"), arrays)

    @classmethod
    def pooled(cls, sites: Sequence[Self]) -> Self:
        """Several sites' images as one set. A model that one of them lacks is left out, to compare like with like."""
        sites = [site for site in sites if len(site.labels)] or sites
        starts = np.cumsum([0, *(site.patients.max(initial=-1) + 1 for site in sites[:-1])])
        names = [name for name in sites[0].probabilities if all(name in site.probabilities for site in sites)]
        return cls(
            np.concatenate([site.labels for site in sites]),
            np.concatenate([site.patients + start for site, start in zip(sites, starts, strict=True)]),
            np.sum([site.training_counts for site in sites], axis=0),
            {name: np.concatenate([site.probabilities[name] for site in sites]) for name in names},
        )


class Outcome(Schema):
    """What the ledger showed to be final when the study ended."""

    format: Literal[1] = 1
    models: dict[str, str]
    """Each group's model id."""
    weights: tuple[float, ...]

    def save(self, folder: Path) -> None:
        write_atomically(folder / "outcome.json", self.model_dump_json(indent=2))

    @classmethod
    def load(cls, folder: Path) -> Self | None:
        path = folder / "outcome.json"
        return cls.model_validate_json(path.read_bytes()) if path.exists() else None
