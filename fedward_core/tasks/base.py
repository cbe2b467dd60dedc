"""The type that owns a study's labels: its loss, outputs and metrics, and the bounds on what is released."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, Literal, NamedTuple

import numpy as np

from fedward_core.scores.histograms import ReleasedCounts

if TYPE_CHECKING:
    from torch import Tensor


class PlainCode(NamedTuple):
    """How an exported model's card reads `logits`, as Python expressions that need only torch."""

    probabilities: str
    """What is appended to the logits."""
    labels: str
    """Each image's answer, from `probabilities` and `CLASSES`."""
    balanced_labels: str
    """The same by the balanced rule, which also has `PRIORS`."""


@dataclass(frozen=True)
class Task(ABC):
    """One kind of label, for a study with this many `classes`.

    In every method, `labels` is an integer array with one row per case, whose other axes the task chooses.
    `logits` is cases x `outputs`, and `probabilities` is cases x `classes`. `weights` has one value per case.
    A patient's weights sum to at most 1, and each bound on a release relies on that.
    Only the methods that take a tensor may import torch.
    """

    classes: int

    # The model

    plain_code: ClassVar[PlainCode]
    steps_per_case: ClassVar[float] = math.inf
    """A linear head's derived step sizes add up to at most this per training case, like scikit-learn's C."""

    @property
    def outputs(self) -> int:
        """How many logits the model's head gives."""
        return self.classes

    @abstractmethod
    def loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        """The loss, summed over cases. No case may affect another's term, or clipping would not bound it."""

    @abstractmethod
    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        """The probability of each class, in the precision of `logits`."""

    @abstractmethod
    def tensor_probabilities(self, logits: Tensor) -> Tensor:
        """The same as `probabilities`, in operations that torch can differentiate and export."""

    @abstractmethod
    def decide(self, probabilities: np.ndarray) -> np.ndarray:
        """The model's answers, in the form of labels."""

    @abstractmethod
    def logits(self, probabilities: np.ndarray) -> np.ndarray:
        """Finite logits that give these probabilities: the inverse of `probabilities`."""

    @abstractmethod
    def overrule(self, probabilities: np.ndarray, index: int, named: np.ndarray) -> np.ndarray:
        """Like `decide`, but the answers name the class `index` exactly for the cases where `named` is true."""

    @abstractmethod
    def labels_of_classes(self, classes: np.ndarray) -> np.ndarray:
        """Labels for made-up cases that each show just the class with this index."""

    # The statistics round

    @property
    def count_length(self) -> int:
        """The length of the result of `count_labels`."""
        return self.classes

    @abstractmethod
    def count_labels(self, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Weighted counts that add up across sites. One patient moves them by at most 1 in L2 norm."""

    @abstractmethod
    def read_counts(self, counts: np.ndarray, *, floor: float) -> tuple[np.ndarray, float]:
        """Each class's prior, and the total weight of the cases, from a noised sum of `count_labels`.

        A count under `floor` is lost in the noise. The total is positive, and scales with `counts`.
        """

    def starting_logits(self, priors: np.ndarray) -> np.ndarray | None:
        """Where a new head's bias should start, once the priors are known. None leaves it at zero."""
        return None

    @abstractmethod
    def balance(self, probabilities: np.ndarray, priors: np.ndarray) -> np.ndarray:
        """The balanced rule: the probabilities as if rare classes were as common as the others."""

    # Scores. `fedward_core.scores` derives every figure and its interval from these.

    balanced_sides: ClassVar[tuple[Literal["sensitivity", "specificity"], ...]] = ("sensitivity",)
    """Balanced accuracy is the mean of these over the classes."""

    decisive_metric: ClassVar[Literal["accuracy", "auc"]] = "accuracy"
    """The figure by which the report says that one model is better than another."""

    @abstractmethod
    def indicators(self, labels: np.ndarray) -> np.ndarray:
        """Cases x classes: 1 if the case shows the class, 0 if it does not, and -1 if nobody labelled that."""

    @abstractmethod
    def right(self, answers: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """How right each answer is, from 0 to 1, or NaN for a case with no label. Accuracy is the mean."""

    @abstractmethod
    def confusion(self, answers: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> np.ndarray | None:
        """The weight of the cases by true class (rows) and answer. None if a case can show several classes."""

    def agreement(self, confusion: np.ndarray) -> dict[str, float]:
        """Further figures of a confusion matrix, such as kappa, by their keys in `summary.json`."""
        return {}

    @abstractmethod
    def histograms(self, probabilities: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The vector of weighted counts that a site noises and releases. It adds up across sites."""

    @property
    @abstractmethod
    def histogram_sensitivity(self) -> float:
        """The most that one patient moves `histograms`, in L2 norm."""

    @property
    @abstractmethod
    def histogram_length(self) -> int:
        """The length of the result of `histograms`."""

    @abstractmethod
    def tally(self, summed: np.ndarray) -> ReleasedCounts:
        """The counts in a noised sum of `histograms`. It must be linear in `summed`."""

    # Tuning an ensemble

    @property
    def strata(self) -> int:
        """Into how many groups `count_hits` sorts answers. Balanced accuracy weighs the groups equally."""
        return self.classes

    @abstractmethod
    def count_hits(self, probabilities: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The weight of the right answers in each stratum. One patient moves it by at most 1 in L1 norm."""

    @abstractmethod
    def count_strata(self, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """What `count_hits` gives for a model that is always right."""

    @abstractmethod
    def guessed_strata(self, sizes: np.ndarray) -> np.ndarray:
        """The indices of the strata that the best constant answer gets right, given `count_strata`."""

    @abstractmethod
    def priors_of_strata(self, sizes: np.ndarray) -> np.ndarray:
        """Each class's prior, given positive values of `count_strata`."""
