"""In repeated draws of generated patients, each 95% interval holds the truth at least 90% of the time."""

from collections import defaultdict

import numpy as np
import pytest

from fedward_core.dp.mechanism import patient_weights
from fedward_core.scores import estimates
from fedward_core.scores.exact import METRICS, Answered
from fedward_core.scores.noised import score_released
from fedward_core.tasks.multiclass import Multiclass

DRAWS = 150
EVEN, SKEWED, BINARY = (0.25,) * 4, (0.7, 0.2, 0.07, 0.03), (0.8, 0.2)


def draw(random, patients, shares, skill, most_images):
    """Two models' answers. A patient's images share a class and most of their difficulty."""
    task = Multiclass(len(shares))
    owners = np.arange(patients).repeat(random.integers(1, most_images + 1, patients))
    labels = random.choice(task.classes, patients, p=shares)[owners]
    shape = (len(owners), task.classes)
    noise = 0.9 * random.normal(size=(patients, task.classes))[owners] + 0.45 * random.normal(size=shape)
    logits = skill * (noise + skill * task.indicators(labels)) + np.log(shares)
    both = logits, logits + random.normal(0, 1, shape)
    return [Answered.of(task, task.probabilities(each), labels, owners) for each in both]


def figures_of(scores):
    named = {metric: getattr(scores, metric) for metric in METRICS}
    # These then say that they are means over fewer classes than the truth is.
    if scores.exact and scores.left_out:
        named |= {"balanced_accuracy": None, "auc": None}
    for index in (0, -1):
        named |= {
            f"{key} {index}": getattr(scores.classes[index], key)
            for key in ("sensitivity", "specificity", "auc")
        }
    return named


def exact_figures(model, rival):
    rare = model.probabilities[:, -1], model.positive[-1], model.negative[-1], model.patients
    gains = {f"gain in {metric}": model.gain_over(rival, metric) for metric in METRICS}
    return (
        figures_of(model.scores)
        | gains
        | {"precision": estimates.mean_of([estimates.average_precision(*rare)])}
    )


def coverage(truth, drawn):
    """By figure, the share of the intervals given that hold the truth. Rarely given figures are left out."""
    held = defaultdict(list)
    for figures in drawn:
        for name, found in figures.items():
            if found:
                held[name].append(found.interval[0] <= truth[name].value <= found.interval[1])
    return {name: np.mean(each) for name, each in held.items() if len(each) >= DRAWS / 3}


def exact_coverage(patients, shares, skill, most_images):
    random = np.random.default_rng(0)
    truth = exact_figures(*draw(random, 30_000, shares, skill, most_images))
    return coverage(
        truth, (exact_figures(*draw(random, patients, shares, skill, most_images)) for _ in range(DRAWS))
    )


def noised_coverage(patients, shares, skill, noise):
    random = np.random.default_rng(0)

    def released():
        model, _ = draw(random, patients, shares, skill, 2)
        cells = model.task.histograms(model.probabilities, model.labels, patient_weights(model.patients))
        return figures_of(score_released(model.task, random.normal(cells, noise), noise))

    return coverage(
        figures_of(draw(random, 30_000, shares, skill, 2)[0].scores), (released() for _ in range(DRAWS))
    )


@pytest.mark.parametrize("case", [(13, BINARY, 2.0, 1), (150, SKEWED, 1.5, 6)])
def test_exact_intervals_cover_the_truth(case):
    found = exact_coverage(*case)
    assert len(found) == 13
    assert min(found.values()) >= 0.9


@pytest.mark.parametrize("case", [(300, SKEWED, 1.5, 2.0)])
def test_noised_intervals_cover_the_truth(case):
    found = noised_coverage(*case)
    assert set(METRICS) <= set(found)
    assert min(found.values()) >= 0.9


@pytest.mark.slow
@pytest.mark.parametrize("shares", [EVEN, SKEWED, BINARY])
@pytest.mark.parametrize("skill", [0.7, 2.0])
@pytest.mark.parametrize("patients", [40, 400])
def test_intervals_cover_the_truth_over_a_grid(patients, skill, shares, monkeypatch):
    monkeypatch.setitem(globals(), "DRAWS", 300)
    for found in (exact_coverage(patients, shares, skill, 4), noised_coverage(patients, shares, skill, 3.0)):
        assert min(found.values(), default=1) >= 0.9
