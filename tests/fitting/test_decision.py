import numpy as np
import pytest
import torch

from fedward_core.errors import DataError
from fedward_core.fitting.decision import Calibration, Target
from fedward_core.models.attribution import evidence
from fedward_core.models.classifier import build
from fedward_core.settings import ModelSettings
from fedward_core.tasks import TASKS
from tests.support.answers import answers

TASK, CLASSES = TASKS["multiclass"](3), ("a", "b", "c")


def test_recalibrating_undoes_overconfidence_and_a_shifted_prior():
    random = np.random.default_rng(0)
    logits = random.normal(0, 1.5, (5000, 3))
    labels = (logits + random.gumbel(size=logits.shape)).argmax(1)
    wrong = TASK.probabilities(3 * logits + [2, 0, 0])
    calibration = Calibration.fit(TASK, CLASSES, wrong, labels, None)
    assert calibration.probabilities(TASK, wrong) == pytest.approx(TASK.probabilities(logits), abs=0.04)


@pytest.mark.parametrize("measure", ["sensitivity", "specificity"])
def test_a_threshold_meets_its_target_on_new_cases_on_average(measure):
    given, labels = answers(3000, 3, seed=99)
    target, wanted, reached = Target(positive="b", measure=measure, goal=0.9), measure == "sensitivity", []
    for seed in range(30):
        calibration = Calibration.fit(TASK, CLASSES, *answers(90, 3, seed=seed), target)
        named = calibration.answers(TASK, CLASSES, calibration.probabilities(TASK, given)) == 1
        reached.append(np.mean(named[(labels == 1) == wanted] == wanted))
    assert np.mean(reached) == pytest.approx(0.9, abs=0.025)  # 30 draws leave an error of about 0.01.


def test_a_threshold_needs_cases_on_both_sides():
    with pytest.raises(DataError, match='without "a", and the site has 0 with'):
        Calibration.fit(
            TASK, CLASSES, *answers(20, 3, absent=1), Target(positive="a", measure="sensitivity", goal=0.9)
        )


def test_a_heat_map_points_at_the_part_that_decides():
    model = build(ModelSettings(name="lenet"), 2, 0, private_training=False)
    model.forward = lambda images: torch.stack(
        [images[:, :, 4:8, 20:24].mean((1, 2, 3)), torch.zeros(len(images))], 1
    )
    image = torch.zeros(3, 28, 28)
    image[:, 4:8, 20:24] = 3
    heat = evidence(model, image, 0)
    assert (divmod(int(heat.argmax()), 7), int((heat > 0.1).sum())) == ((1, 5), 1)
    assert evidence(model, image, 1).min() == pytest.approx(-heat.max())
