"""An evaluation's results: as objects, as JSON, as a page and in the terminal."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import batched
from pathlib import Path

from fedward.report import plots, wording
from fedward.report.html import write_page
from fedward_core.fitting.decision import Calibration
from fedward_core.scores.clinical import ClinicalScores
from fedward_core.scores.estimates import Estimate
from fedward_core.scores.exact import Answered
from fedward_core.terminal import print_table
from fedward_core.text import printable
from fedward_core.unit import Unit

_CLASS_COLUMNS = ("sensitivity", "specificity", "ppv", "npv")


@dataclass(frozen=True)
class ModelEvaluation:
    """Exact figures, so they are outside the privacy guarantee."""

    study: str
    site: str
    model: str
    data: str
    classes: tuple[str, ...]
    noun: str
    """What has one label: an image, a case or a volume."""
    unit: Unit
    """What the intervals take as one independent draw."""
    calibration: Calibration | None
    seen: int
    """How many of the cases the model learnt from, or was tuned on."""
    overall: ClinicalScores
    by: dict[str, dict[str, ClinicalScores]]
    """By column, then by the value in it."""
    answered: Answered = field(repr=False)

    @property
    def warnings(self) -> list[str]:
        """What a reader must know before trusting the figures."""
        found = []
        if missed := wording.missed_classes(self.overall.scores, self.classes):
            found.append(f"The model found only {missed}.")
        if self.seen:
            found.append(
                f"The model learnt from {self.seen:,} of these {self.overall.scores.cases:,} {self.noun}s, so the "
                "figures flatter it. Add --split test, or use other data."
            )
        return [*found, *filter(None, [wording.left_out(self.overall.scores, self.classes)])]

    def as_dict(self) -> dict[str, object]:
        """What `--json` prints."""
        return {
            "format": 1,
            "study": self.study,
            "site": self.site,
            "model": self.model,
            "unit": self.unit,
            "calibration": self.calibration and self.calibration.model_dump(mode="json"),
            "warnings": self.warnings,
            **self._as_dict(self.overall),
            "by": {
                column: {value: self._as_dict(found) for value, found in groups.items()}
                for column, groups in self.by.items()
            },
        }

    def save(self, path: Path | str) -> Path:
        """Write the evaluation as one HTML page."""
        charts = (plots.of_roc, plots.of_precision_recall, plots.of_calibration)
        return write_page(
            Path(path),
            "evaluation.html",
            evaluation=self,
            mistakes=plots.commonest_mistakes(self.overall.scores, self.classes),
            charts=[chart for plot in charts for chart in plot(self.answered, self.classes)],
        )

    def print(self) -> None:
        """The main figures, as tables."""
        lines = [
            f"The {self.model} model at {self.site}, on {wording.count(self.overall.scores.cases, self.noun)}. "
            f"In brackets are 95% intervals by {self.unit}.",
            *([self.calibration.describe()] if self.calibration else []),
            *self.warnings,
        ]
        print(printable("\n".join(lines)))
        groups = {"All": self.overall} | {
            f"{column}: {value}": found for column, each in self.by.items() for value, found in each.items()
        }
        metrics = [metric for metric in self.overall.figures if metric != "brier"]
        for shown in batched(metrics, wording.METRICS_PER_TABLE, strict=False):
            print_table(
                ["", f"{self.noun.capitalize()}s", *(wording.TITLES[metric] for metric in shown)],
                (
                    [name, f"{each.scores.cases:,}", *(wording.figure(each.figures.get(m), m) for m in shown)]
                    for name, each in groups.items()
                ),
            )
        _print_classes(self.overall, self.classes, self.noun)

    def _as_dict(self, found: ClinicalScores) -> dict[str, object]:
        confusion = found.scores.confusion
        return {
            "images": found.scores.cases,
            "patients": found.patients,
            **_with_intervals(found.figures),
            "left_out": [self.classes[index] for index in found.scores.left_out],
            "classes": {
                name: {
                    "images": each.cases,
                    **_with_intervals(each.figures),
                    "mean_probability": each.mean_probability,
                    "calibration": [
                        {
                            "images": b.cases,
                            "predicted": b.predicted,
                            **_with_intervals({"observed": b.observed}),
                        }
                        for b in each.calibration
                    ],
                }
                for name, each in zip(self.classes, found.classes, strict=True)
            },
            "confusion": None if confusion is None else confusion.astype(int).tolist(),
        }


def print_calibration(
    calibration: Calibration, found: ClinicalScores, classes: tuple[str, ...], noun: str
) -> None:
    """What was chosen, and how it does on the validation images that it was chosen on."""
    print(printable(calibration.describe()))
    if target := calibration.target:
        cases = found.classes[classes.index(target.positive)].cases
        cases = cases if target.measure == "sensitivity" else found.scores.cases - cases
        if (needed := math.ceil(target.goal / (1 - target.goal) - 1e-9)) > cases:
            print(f"That aim needs {needed} such validation {noun}s, and has {cases}. Expect to fall short.")
    print(f"On those {found.scores.cases:,} {noun}s, which flatter it:")
    _print_classes(found, classes, noun)
    print("predict, evaluate and export now apply this. Check it with `fedward evaluate` on other images.")


def _print_classes(found: ClinicalScores, classes: tuple[str, ...], noun: str) -> None:
    """Each class's sensitivity, specificity and predictive values."""
    print_table(
        ["Class", f"{noun.capitalize()}s", *(wording.TITLES[metric] for metric in _CLASS_COLUMNS)],
        (
            [
                name,
                f"{each.cases:,}",
                *(wording.figure(each.figures[metric], metric) for metric in _CLASS_COLUMNS),
            ]
            for name, each in zip(classes, found.classes, strict=True)
        ),
    )


def _with_intervals(figures: Mapping[str, Estimate | None]) -> dict[str, object]:
    values = {name: found and found.value for name, found in figures.items()}
    return {**values, "intervals": {name: list(found.interval) for name, found in figures.items() if found}}
