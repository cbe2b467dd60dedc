"""One of a site's models in use, with the recalibration and threshold that the site chose for it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import cast

import numpy as np

from clients import calibration, model_choice
from clients.prediction import uniform_answer
from clients.site import Site
from fedward.views.base import StudyView
from fedward_core.errors import StudyError
from fedward_core.fitting.decision import Calibration, Target
from fedward_core.scores.clinical import ClinicalScores
from fedward_core.summary import MODEL_NAMES, ModelName


@dataclass(frozen=True)
class ModelInUse:
    """A model that answers cases, for the length of the `in_use` block that made it."""

    site: Site
    name: ModelName
    calibration: Calibration | None

    def answer(
        self, cases: Sequence[str], *, balanced: bool = False, mark_flagged: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """The probabilities, and the answers in the form of labels.

        With `mark_flagged`, a case that encrypted inference flagged has NaN probabilities, and its answer is void.
        """
        if balanced and self.calibration:
            raise StudyError(
                f"The site has calibrated its {self.name} model, and --balanced is another decision rule. "
                "Leave it out, or add --uncalibrated."
            )
        probabilities = model_choice.probabilities_of(self.site, self.name, cases, mark_flagged=mark_flagged)
        flagged = np.isnan(probabilities).all(axis=1, keepdims=True)
        probabilities, answers = self._decide(
            np.where(flagged, uniform_answer(self.site), probabilities), balanced
        )
        return np.where(flagged, np.nan, probabilities), answers

    def _decide(self, probabilities: np.ndarray, balanced: bool) -> tuple[np.ndarray, np.ndarray]:
        task = self.site.plan.task
        classes = self.site.plan.settings.classes
        if self.calibration:
            probabilities = self.calibration.probabilities(task, probabilities)
            return probabilities, self.calibration.answers(task, classes, probabilities)
        if balanced:
            probabilities = model_choice.balanced(self.site, self.name, probabilities)
        return probabilities, task.decide(probabilities)


@contextmanager
def in_use(view: StudyView, model: str, *, calibrated: bool = True) -> Iterator[ModelInUse]:
    """The model called `model`. In a simulation, the other hospitals are started if it needs them."""
    name, site = model_name(model), view.site()
    with view.connected() if model_choice.asks_others(site, name) else nullcontext(site) as site:
        yield ModelInUse(site, name, calibration.calibration_of(site, name) if calibrated else None)


def calibrate(
    view: StudyView, model: str, positive: str | None, *, sensitivity: float | None, specificity: float | None
) -> tuple[Calibration, ClinicalScores]:
    """Fit and keep the site's calibration of `model`. Also returns its figures on the validation images."""
    target = _target(positive, sensitivity, specificity)
    with in_use(view, model, calibrated=False) as used:
        fitted, answered = calibration.calibrate(used.site, used.name, target)
    return fitted, ClinicalScores.of(answered)


def model_name(model: str) -> ModelName:
    """Check a name that a user gave."""
    if model not in MODEL_NAMES:
        raise StudyError(f'There is no model "{model}". Choose from {", ".join(MODEL_NAMES)}.')
    return cast(ModelName, model)


def _target(positive: str | None, sensitivity: float | None, specificity: float | None) -> Target | None:
    if positive is None and sensitivity is None and specificity is None:
        return None
    measure, goal = ("sensitivity", sensitivity) if specificity is None else ("specificity", specificity)
    if positive is None or goal is None or None not in (sensitivity, specificity):
        raise StudyError("A threshold needs --positive CLASS, with one of --sensitivity and --specificity.")
    if not 0 < goal < 1:
        raise StudyError(f"The {measure} is {goal}. Give a share between 0 and 1, such as 0.9.")
    return Target.parse({"positive": positive, "measure": measure, "goal": goal}, source="The target")
