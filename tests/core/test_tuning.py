import numpy as np
import pytest

from fedward_core.dp.mechanism import patient_weights
from fedward_core.dp.schedule import Schedule
from fedward_core.mixture import Answers
from fedward_core.tasks import Multiclass
from fedward_core.tuning import COUNT_STEPS, Grid, candidates_for
from tests.support.plans import plan_of


@pytest.mark.parametrize("models", range(2, 11))
@pytest.mark.parametrize("most", [0, 30, 300])
def test_grid_is_normalised_and_holds_equal_weights_and_each_model_alone(models, most):
    grid = candidates_for(models, most)
    assert np.allclose(grid.sum(axis=1), 1)
    assert np.array_equal(grid[: models + 1], np.vstack([np.full(models, 1 / models), np.eye(models)]))
    assert len(np.unique(grid, axis=0)) == len(grid) <= max(most, models + 1)


def test_grid_shrinks_with_the_budget():
    sizes = [
        len(
            Schedule(plan_of("kind=ensemble", f"privacy.epsilon={epsilon}", sizes=[2000] * 3)).grid.candidates
        )
        for epsilon in (0.5, 8)
    ]
    assert 4 == sizes[0] < sizes[1]


def counts_of(*hits, sizes=(50, 50)):
    return [np.array([*hits, *sizes])[:, None] * COUNT_STEPS]


def test_model_that_is_no_better_than_guessing_gets_no_weight_even_if_it_changes_no_vote():
    grid = Grid(candidates_for(3, 7), Multiclass(2), False, 0)
    assert grid.choose(counts_of(90, 85, 85, 71, 85, 85, 90, sizes=(70, 30))) == (0.5, 0.5, 0)
    assert grid.choose(counts_of(90, 85, 85, 71, 85, 85, 90)) == (1 / 3, 1 / 3, 1 / 3)


@pytest.mark.parametrize("seed", range(20))
def test_without_noise_the_choice_is_never_worse_than_the_best_member(seed):
    grid = Grid(candidates_for(3, 300), Multiclass(2), False, 0)
    hits = np.random.default_rng(seed).integers(30, 60 + seed, len(grid.candidates))
    chosen = grid.candidates.tolist().index(list(grid.choose(counts_of(*hits))))
    assert hits[chosen] >= hits[1:4].max()


def test_tie_goes_to_the_earliest_candidate():
    grid = Grid(candidates_for(2, 0), Multiclass(2), False, 0)
    assert grid.choose(counts_of(90, 90, 90)) == (0.5, 0.5)
    assert grid.choose(counts_of(80, 90, 90)) == (1, 0)


def test_equal_weights_stay_unless_the_gain_exceeds_the_noise():
    grid = Grid(candidates_for(2, 0), Multiclass(2), False, noise_multiplier=2)
    assert grid.choose(counts_of(70, 60, 75)) == (0.5, 0.5)
    assert grid.choose(counts_of(70, 60, 85)) == (0, 1)


def test_balanced_accuracy_prefers_the_model_that_finds_the_rare_class():
    labels = np.array([0] * 90 + [1] * 10)
    common, fair = np.eye(2)[labels * 0], np.eye(2)[np.where(np.arange(100) < 15, 1, labels)] * 0.9
    chosen = {}
    for balanced in (False, True):
        grid = Grid(candidates_for(2, 0), Multiclass(2), balanced, 0)
        counts = grid.count(Answers(np.array([common, fair])), labels, np.ones(100))
        chosen[balanced] = grid.choose([(counts * COUNT_STEPS).astype(int)])
    assert chosen == {False: (1, 0), True: (0, 1)}


@pytest.mark.parametrize("seed", range(10))
def test_one_patient_moves_the_counts_by_at_most_the_sensitivity(seed):
    random = np.random.default_rng(seed)
    grid, patients = (
        Grid(candidates_for(3, 20), Multiclass(4), seed % 2 == 1, 1),
        np.sort(random.integers(0, 8, 40)),
    )
    probabilities = random.dirichlet(np.ones(4), (1, 40)).repeat(3, axis=0)
    labels = probabilities[0].argmax(axis=1)  # Every candidate is right, which is the worst case.

    def count(kept):
        return grid.count(Answers(probabilities[:, kept]), labels[kept], patient_weights(patients[kept]))

    for patient in set(patients):
        assert np.linalg.norm(count(patients >= 0) - count(patients != patient)) <= grid.sensitivity + 1e-9


def test_noise_alone_seldom_moves_the_weights():
    random, grid = (
        np.random.default_rng(0),
        Grid(candidates_for(3, 0), Multiclass(2), False, noise_multiplier=2),
    )
    noised = (
        counts_of(80, 80, 80, 80)[0] + random.normal(0, 2 * grid.sensitivity * COUNT_STEPS, grid.shape)
        for _ in range(1000)
    )
    assert np.mean([max(grid.choose([counts.astype(int)])) == 1 for counts in noised]) < 0.04
