"""The exact results that a site keeps for itself in a study's folder. Nothing here is sent anywhere."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

import numpy as np
import safetensors.numpy

from fedward_core.errors import StudyError
from fedward_core.files import append_line, whole_lines, write_atomically
from fedward_core.folders import StudyFolder
from fedward_core.mixture import Answers
from fedward_core.schema import Schema


class CurvePoint(Schema):
    """The group's model on the site's validation images."""

    format: Literal[1] = 1
    round: int
    images: int
    accuracy: float
    loss: float

    def save(self, folder: Path) -> None:
        append_line(StudyFolder(folder).curve_file, self.model_dump_json())


def load_curve(folder: Path) -> list[CurvePoint]:
    """The points that the site has saved, by round."""
    points = map(CurvePoint.model_validate_json, whole_lines(StudyFolder(folder).curve_file))
    return list({point.round: point for point in points}.values())  # A retried round is there twice.


def mean_curve(curves: Iterable[list[CurvePoint]], key: str) -> list[tuple[float, float]]:
    """By round, the `accuracy` or `loss` over all the sites' validation images."""
    rounds: dict[int, list[CurvePoint]] = {}
    for curve in curves:
        for point in curve:
            rounds.setdefault(point.round, []).append(point)
    return [
        (round_, sum(getattr(p, key) * p.images for p in points) / sum(p.images for p in points))
        for round_, points in sorted(rounds.items())
    ]


@dataclass(frozen=True)
class Scored:
    """Test images, as each model scored them."""

    labels: np.ndarray
    patients: np.ndarray
    training_counts: np.ndarray
    """The task's counts of the site's training labels, for the best constant answer."""
    probabilities: dict[str, np.ndarray]
    """By the names in `fedward_core.summary`."""
    members: Answers | None = None
    """Only in an ensemble."""
    noise: np.ndarray | None = None
    """Draws x images x outputs: how other draws of the privacy noise might change the shared model's logits."""
    format: int = 3
    """3 adds affinities. In 1, `alone` is the plan's recipe untuned or, in an ensemble, the hospital's own member."""

    def save(self, folder: Path, *, elsewhere: bool = False) -> None:
        """`elsewhere` says that these are other hospitals' images, which only a simulation can score."""
        arrays = vars(self) | self.probabilities | {"probabilities": None, "format": np.array([self.format])}
        if self.members:
            arrays |= {"members": self.members.probabilities, "affinities": self.members.affinities}
        _save(arrays, _scores_file(folder, elsewhere))

    @classmethod
    def load(cls, folder: Path, *, elsewhere: bool = False) -> Self | None:
        path = _scores_file(folder, elsewhere)
        if not path.exists():
            return None
        arrays = safetensors.numpy.load(path.read_bytes())
        return cls(
            labels=arrays.pop("labels"),
            patients=arrays.pop("patients"),
            training_counts=arrays.pop("training_counts"),
            members=Answers(arrays.pop("members"), arrays.pop("affinities", None))
            if "members" in arrays
            else None,
            noise=arrays.pop("noise", None),
            format=int(arrays.pop("format", [1])[0]),
            probabilities=arrays,
        )

    @classmethod
    def pooled(cls, sites: Sequence[Self], *, same_patients: bool = False) -> Self:
        """Several sites' results as one. What one of them lacks is left out, to compare like with like.

        Each site numbers its own patients from 0, unless `same_patients` says that they share one numbering.
        """
        sites = [site for site in sites if len(site.labels)] or sites
        starts = np.cumsum(
            [0, *(0 if same_patients else site.patients.max(initial=-1) + 1 for site in sites[:-1])]
        )
        names = [name for name in sites[0].probabilities if all(name in site.probabilities for site in sites)]

        def joined(parts: list[np.ndarray | None]) -> np.ndarray | None:
            found = [part for part in parts if part is not None]
            return np.concatenate(found, axis=1) if len(found) == len(parts) else None

        members = joined([site.members.probabilities if site.members else None for site in sites])
        affinities = joined([site.members.affinities if site.members else None for site in sites])
        return cls(
            np.concatenate([site.labels for site in sites]),
            np.concatenate([site.patients + start for site, start in zip(sites, starts, strict=True)]),
            np.sum([site.training_counts for site in sites], axis=0),
            {name: np.concatenate([site.probabilities[name] for site in sites]) for name in names},
            members=None if members is None else Answers(members, affinities),
            noise=joined([site.noise for site in sites]),
            format=min(site.format for site in sites),
        )


@dataclass(frozen=True)
class ValidationAnswers:
    """What each member of an ensemble answered for the site's validation images."""

    images: list[str]
    answers: Answers

    def of(self, images: Sequence[str]) -> Answers:
        """The answers for those of the images that the site still has."""
        places = {image: place for place, image in enumerate(self.images)}
        return self.answers.among([places[image] for image in images])

    def save(self, folder: Path) -> None:
        names = np.frombuffer(json.dumps(self.images).encode(), np.uint8)
        answers = {"answers": self.answers.probabilities, "affinities": self.answers.affinities}
        _save({"format": np.array([2]), "images": names, **answers}, StudyFolder(folder).validation_answers)

    @classmethod
    def load(cls, folder: Path) -> Self | None:
        path = StudyFolder(folder).validation_answers
        if not path.exists():
            return None
        arrays = safetensors.numpy.load(path.read_bytes())
        return cls(
            json.loads(arrays["images"].tobytes()), Answers(arrays["answers"], arrays.get("affinities"))
        )


class Outcome(Schema):
    """What the ledger showed to be final when the study ended."""

    format: Literal[1, 2] = 2
    models: dict[str, str]
    """Each group's model id."""
    weights: tuple[float, ...]
    priors: tuple[float, ...] = ()
    """Of an ensemble's classes, over all its hospitals. Format 2 added them."""

    def save(self, folder: Path) -> None:
        write_atomically(StudyFolder(folder).outcome_file, self.model_dump_json(indent=2))

    @classmethod
    def load(cls, folder: Path) -> Self | None:
        path = StudyFolder(folder).outcome_file
        return cls.model_validate_json(path.read_bytes()) if path.exists() else None

    @classmethod
    def require(cls, folder: Path, site: str) -> Self:
        """Like `load`, but an unfinished study is an error."""
        if StudyFolder(folder).survey_file.exists():
            raise StudyError("That study is a survey, which trains no model. Name another with --study.")
        if (outcome := cls.load(folder)) is None:
            raise StudyError(f"The study did not finish at {site}, so it has no final model to use.")
        return outcome


def _scores_file(folder: Path, elsewhere: bool) -> Path:
    return StudyFolder(folder).scores_elsewhere if elsewhere else StudyFolder(folder).test_scores


def _save(arrays: Mapping[str, np.ndarray | None], path: Path) -> None:
    present = {name: np.ascontiguousarray(each) for name, each in arrays.items() if each is not None}
    write_atomically(path, safetensors.numpy.save(present))
