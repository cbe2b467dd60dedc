from dataclasses import replace

import numpy as np
import pytest

from clients.results import Scored
from fedward.report import verdict
from fedward.report.comparison import compare_exact, with_majority
from fedward_core.summary import ALONE, FEDERATED
from fedward_core.tasks.multiclass import Multiclass

TASK = Multiclass(2)


def scored(shared_right, alone_right=None, patients=None, labels=None):
    patients = np.arange(len(shared_right)) if patients is None else patients
    labels = patients % 2 if labels is None else labels
    rights = {FEDERATED: shared_right, ALONE: alone_right}
    given = {
        name: 0.2 + 0.6 * np.eye(2)[labels ^ ~right] for name, right in rights.items() if right is not None
    }
    return with_majority(TASK, Scored(labels, patients, np.array([3, 1]), given))


def accuracy(*arguments, **options):
    return compare_exact(TASK, scored(*arguments), **options).accuracy


def test_repeating_a_patients_images_does_not_make_a_gain_clear():
    shared, alone = np.arange(40) < 30, (np.arange(40) < 26) | (np.arange(40) > 38)
    repeated = shared.repeat(20), alone.repeat(20)
    assert accuracy(*repeated, np.arange(40).repeat(20)).verdict == "unclear"
    assert accuracy(*repeated).verdict == "better"


def test_the_gain_is_paired_so_it_can_be_clear_where_the_intervals_overlap():
    more, fewer = np.arange(200) < 150, np.arange(200) < 140
    found = accuracy(more, fewer)
    assert found.shared.interval[0] < found.alone.interval[1]
    assert (found.verdict, found.gain.value) == ("better", pytest.approx(0.05))
    assert accuracy(fewer, more).verdict == "worse"


def test_a_gain_that_other_privacy_noise_could_undo_is_not_clear():
    more, fewer = np.arange(200) < 150, np.arange(200) < 140
    changes = np.random.default_rng(0).normal(0, 1, (16, 200, 2))
    noisy = compare_exact(TASK, replace(scored(more, fewer), noise=changes)).accuracy
    steady = compare_exact(TASK, replace(scored(more, fewer), noise=changes / 10)).accuracy
    assert (noisy.verdict, steady.verdict) == ("unclear", "better")
    assert noisy.noise > 0.02 > steady.noise
    assert accuracy(more, fewer, wobble=0.03).verdict == "unclear"


def test_a_few_patients_give_a_wide_interval_and_no_verdict():
    found = accuracy(np.ones(5, bool), np.zeros(5, bool))
    assert (found.verdict, found.shared.interval[0] < 0.6) == ("unclear", True)


def test_pooled_sites_keep_their_patients_apart_and_compare_like_with_like():
    right = np.ones(12, bool)
    sites = [scored(right, right), scored(right)]
    found = compare_exact(TASK, Scored.pooled(sites))
    assert (found.patients, found.accuracy.alone) == (24, None)
    assert compare_exact(TASK, Scored.pooled(sites, same_patients=True)).patients == 12


def test_a_high_accuracy_that_misses_a_class_is_a_failure():
    labels = (np.arange(130) >= 118).astype(int)
    found = compare_exact(TASK, scored(labels == 0, labels=labels))
    assert found.accuracy.shared.value == pytest.approx(0.908, abs=0.001)
    missed, no_better = verdict.failures(found, ["nevus", "melanoma"], "shared model")
    assert missed == "The shared model found only 0 of 12 melanoma."
    assert verdict.failures(found, ["0", "1"], "ensemble")[0] == "The ensemble found only 0 of 12 in class 1."
    assert "commonest answer scores 90.8%" in no_better
    assert verdict.failures(compare_exact(TASK, scored(labels >= 0, labels=labels)), "ab", "model") == []
