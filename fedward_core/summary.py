"""`summary.json`: how a study ended, for people and programs."""

from pathlib import Path
from typing import Final, Literal, Self, get_args

from pydantic import Field

from fedward_core.errors import StudyError
from fedward_core.files import write_atomically
from fedward_core.folders import RunFolder
from fedward_core.plan import Plan
from fedward_core.schema import Schema
from fedward_core.scores.estimates import Interval
from fedward_core.scores.sheet import Scores
from fedward_core.unit import Unit

ModelName = Literal["shared", "adapted", "alone"]
"""The models that a site can use."""
MODEL_NAMES: tuple[ModelName, ...] = get_args(ModelName)
SHARED: Final = "shared"
ADAPTED: Final = "adapted"
ALONE: Final = "alone"

# Stored results know the shared model, and two more ways of scoring, by these names.
FEDERATED: Final = "federated"
BALANCED: Final = "balanced_rule"
"""The shared model under the balanced rule."""
OWN: Final = "own_member"
"""The hospital's own member of an ensemble."""


class Figures(Schema):
    """One model's test results. A figure is None if it is undefined, or if the noise leaves it too uncertain."""

    exact: bool
    """True if computed from the images themselves, outside the privacy guarantee; False if noised."""
    images: float
    accuracy: float | None
    balanced_accuracy: float | None
    auc: float | None
    recall: dict[str, float | None]
    class_auc: dict[str, float | None] = Field(default_factory=dict)
    """Each class or finding against the rest."""
    kappa: float | None = Field(default=None, exclude_if=lambda value: value is None)
    mean_absolute_error: float | None = Field(default=None, exclude_if=lambda value: value is None)
    intervals: dict[str, Interval] = Field(default_factory=dict)
    """The 95% interval of each figure above, by its key."""
    recall_intervals: dict[str, Interval] = Field(default_factory=dict)
    class_auc_intervals: dict[str, Interval] = Field(default_factory=dict)
    left_out: tuple[str, ...] = ()
    """The classes that `balanced_accuracy` and `auc` do not rest on: absent, or lost in the noise."""

    @classmethod
    def of(cls, scores: Scores, classes: tuple[str, ...]) -> Self:
        figures = {
            "accuracy": scores.accuracy,
            "balanced_accuracy": scores.balanced_accuracy,
            "auc": scores.auc,
        }
        figures |= scores.agreement
        recall = {name: each.sensitivity for name, each in zip(classes, scores.classes, strict=True)}
        return cls.model_validate(
            {
                "exact": scores.exact,
                "images": scores.cases,
                **{key: found and found.value for key, found in figures.items()},
                "recall": {name: found and found.value for name, found in recall.items()},
                "class_auc": {
                    name: each.auc and each.auc.value
                    for name, each in zip(classes, scores.classes, strict=True)
                },
                "intervals": {key: found.interval for key, found in figures.items() if found},
                "recall_intervals": {name: found.interval for name, found in recall.items() if found},
                "class_auc_intervals": {
                    name: each.auc.interval
                    for name, each in zip(classes, scores.classes, strict=True)
                    if each.auc
                },
                "left_out": [classes[index] for index in scores.left_out],
            }
        )


class Privacy(Schema):
    """What the study cost in privacy."""

    epsilon: float | None
    """The most spent at any site. None if patient privacy is off."""
    delta: float | None
    noise: str | None
    unit: Unit | None = None
    """What one ε protects. None if the plan records no unit."""
    unit_source: str | None = None
    """Where the data names the unit. Only a simulation knows it."""

    @classmethod
    def of(cls, plan: Plan, spent: float) -> Self:
        settings = plan.settings.privacy
        if not settings.enabled:
            return cls(epsilon=None, delta=None, noise=None, unit=plan.unit)
        return cls(epsilon=spent, delta=settings.delta, noise=settings.noise, unit=plan.unit)


class Ensemble(Schema):
    """How much each hospital's model counts."""

    weights: dict[str, float]


class Summary(Schema):
    """`summary.json`. Format 2 added the unit and the intervals, and lets a noised figure be withheld."""

    format: Literal[1, 2] = 2
    status: Literal["completed", "failed"]
    error: str | None = None
    study: str
    rounds_completed: int
    models: dict[str, str] = Field(default_factory=dict)
    """Each group's finished model, by its id on the ledger."""
    test: Figures | None = None
    test_balanced_rule: Figures | None = None
    test_adapted: Figures | None = None
    test_alone: Figures | None = None
    """In a simulation, each site's own model on its own test images, taken together."""
    privacy: Privacy
    ensemble: Ensemble | None = None
    generated_data: bool = False
    seconds: float = 0
    ledger_seconds: float = 0
    """The coordinator's time on the ledger and, in a simulation, the sites' too."""
    signature: str | None = None
    """The coordinator's signature on all the other values. `contracts.signed_summary.save_signed` adds it."""

    @classmethod
    def load(cls, run: Path) -> Self:
        path = RunFolder(run).summary_file
        if not path.is_file():
            raise StudyError(f"{run} has no summary.json. Name the folder of a study that has ended.")
        return cls.model_validate_json(path.read_bytes())

    def save(self, run: Path) -> None:
        write_atomically(RunFolder(run).summary_file, self.model_dump_json(indent=2))
