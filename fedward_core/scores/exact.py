"""Scores computed from the cases themselves. They stay at the site that holds the cases."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, Self, get_args

import numpy as np

from fedward_core.errors import RangeError
from fedward_core.scores import estimates
from fedward_core.scores.estimates import Estimate, Flags, Floats, Numbers, Rate, mean_of
from fedward_core.scores.sheet import ClassScores, Scores, agreement_of
from fedward_core.tasks.base import Task

Metric = Literal["accuracy", "balanced_accuracy", "auc"]
METRICS: tuple[Metric, ...] = get_args(Metric)


@dataclass(frozen=True)
class Answered:
    """One model's answers on labelled cases, from which every exact figure follows."""

    task: Task
    probabilities: Floats
    answers: np.ndarray
    labels: np.ndarray
    patients: Numbers
    """Each case's patient, numbered from 0."""

    @classmethod
    def of(
        cls,
        task: Task,
        probabilities: np.ndarray,
        labels: np.ndarray,
        patients: np.ndarray,
        *,
        answers: np.ndarray | None = None,
    ) -> Self:
        """By default the answers follow from the probabilities by the task's usual rule."""
        given = np.asarray(probabilities, np.float64)
        require_finite(given)
        numbers = np.unique(patients, return_inverse=True)[1]
        return cls(task, given, task.decide(given) if answers is None else answers, labels, numbers)

    def among(self, rows: np.ndarray) -> Self:
        """The same model on some of the cases."""
        parts = self.probabilities[rows], self.labels[rows], self.patients[rows]
        return self.of(self.task, *parts, answers=self.answers[rows])

    @property
    def patient_count(self) -> int:
        return int(self.patients.max(initial=-1)) + 1

    @cached_property
    def positive(self) -> Flags:
        """Classes x cases: whether the case shows the class."""
        return self.task.indicators(self.labels).T == 1

    @cached_property
    def negative(self) -> Flags:
        """Classes x cases: whether the case is known not to show the class."""
        return self.task.indicators(self.labels).T == 0

    @cached_property
    def named(self) -> Flags:
        """Classes x cases: whether the model's answer names the class."""
        return self.task.indicators(self.answers).T == 1

    def rates(self, metric: Metric) -> list[Rate | None]:
        """The rates whose mean is `metric`."""
        if metric == "accuracy":
            right = self.task.right(self.answers, self.labels)
            return [estimates.share(right, ~np.isnan(right), self.patients)]
        if metric == "auc":
            return self._aucs
        sides = {"sensitivity": self._sensitivities, "specificity": self._specificities}
        shown = [row.any() for row in self.positive]
        return [
            rate
            for side in self.task.balanced_sides
            for rate, kept in zip(sides[side], shown, strict=True)
            if kept
        ]

    def estimate(self, metric: Metric) -> Estimate | None:
        """None if there are no cases or, for AUC, only one class."""
        return mean_of(self.rates(metric))

    def gain_over(self, other: Self, metric: Metric) -> Estimate | None:
        """This model's `metric` minus that of `other`, which answered the same cases."""
        return estimates.difference(self.rates(metric), other.rates(metric))

    @cached_property
    def scores(self) -> Scores:
        """The figures that noised counts can give too."""
        classes = tuple(
            ClassScores(
                cases=int(self.positive[index].sum()),
                found=int((self.positive[index] & self.named[index]).sum()),
                sensitivity=mean_of([self._sensitivities[index]]),
                specificity=mean_of([self._specificities[index]]),
                auc=mean_of([self._aucs[index]]),
            )
            for index in range(self.task.classes)
        )
        confusion = self.task.confusion(self.answers, self.labels, np.ones(len(self.labels)))
        return Scores(
            exact=True,
            cases=len(self.labels),
            accuracy=self.estimate("accuracy"),
            balanced_accuracy=self.estimate("balanced_accuracy"),
            auc=self.estimate("auc"),
            classes=classes,
            confusion=confusion,
            agreement={}
            if confusion is None
            else agreement_of(self.task.agreement, confusion, self._variance),
        )

    def _variance(self, slopes: Floats) -> float:
        """Of the sum of the confusion matrix's cells times `slopes`, when patients are drawn anew."""
        moves = ((slopes.T @ self.positive) * self.named).sum(axis=0)
        influence = np.bincount(self.patients, moves - moves.mean())
        return float(influence @ influence)

    @cached_property
    def _sensitivities(self) -> list[Rate | None]:
        pairs = zip(self.named, self.positive, strict=True)
        return [estimates.share(named, among, self.patients) for named, among in pairs]

    @cached_property
    def _specificities(self) -> list[Rate | None]:
        pairs = zip(self.named, self.negative, strict=True)
        return [estimates.share(~named, among, self.patients) for named, among in pairs]

    @cached_property
    def _aucs(self) -> list[Rate | None]:
        columns = zip(self.probabilities.T, self.positive, self.negative, strict=True)
        return [estimates.auc(*column, self.patients) for column in columns]


def require_finite(probabilities: np.ndarray) -> None:
    """A model that diverged must not be scored as if it had answered."""
    if not np.isfinite(probabilities).all():
        raise RangeError("The model's answers are not finite, so training diverged. Lower the learning rate.")
