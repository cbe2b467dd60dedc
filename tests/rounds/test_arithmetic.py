"""The arithmetic between rounds, against values worked out by hand or by PyTorch."""

import math

import numpy as np
import pytest
import torch

from clients.global_model import Blueprint, advance
from fedward_core import variants
from fedward_core.errors import IntegrityError, PlanError
from fedward_core.rounds import kind_of, training_round
from fedward_core.rounds.state import State
from fedward_core.rounds.statistics import StatisticsRound, read_statistics, sum_statistics
from fedward_core.rounds.weights import WeightsRound
from fedward_core.versions import Aggregate, RoundTerms
from tests.support.plans import plan_of
from tests.support.studies import HEAD, JOINT

CLEAR = ("privacy.enabled=false", "encryption.enabled=false")


def version_of(plan, round_, total, carried, contributors=("site-0", "site-1")):
    terms = RoundTerms(study=plan.study_id, group="all", round=round_, parent="p", key_epoch=0, capacity=600)
    payload = np.asarray(total, "<f4").tobytes()
    return Aggregate(
        terms=terms, contributors=contributors, length=len(total), carry=carried.to_bytes(), payload=payload
    )


def advanced(plan, version, tmp_path):
    model = Blueprint.of(plan, "all").build(tmp_path)
    start = State(weights=np.ones(model.parameter_count, "f4"))
    return advance(plan, version(model.parameter_count), keys={}, start=start, model=model)


def test_advance_averages_weights_over_those_who_answered(tmp_path):
    plan, priors = plan_of(*JOINT, *CLEAR), np.float32([0.2, 0.3, 0.5])
    state = advanced(
        plan,
        lambda count: version_of(plan, 1, [100 * 0.5 + 200 * 2.0] * count, State(priors=priors)),
        tmp_path,
    )
    np.testing.assert_allclose(state.weights, 1 + 450 / 300)
    assert np.array_equal(state.priors, priors)


def test_advance_steps_against_the_mean_gradient(tmp_path):
    plan = plan_of(*HEAD, *CLEAR, "training.learning_rate=0.1", "training.momentum=0.5", "rounds=4")

    def version(count):
        return version_of(plan, 2, [600.0] * count, State(np.full(count, 3, "f4"), np.full(count, 4, "f4")))

    state = advanced(plan, version, tmp_path)
    np.testing.assert_allclose(state.velocity, 0.5 * 4 + 600 / 300)
    np.testing.assert_allclose(state.weights, 3 - 0.1 * 0.75 * 4)


def test_advance_refuses_a_sum_of_another_length(tmp_path):
    plan = plan_of(*JOINT, *CLEAR)
    with pytest.raises(IntegrityError, match="the model needs"):
        advanced(plan, lambda count: version_of(plan, 1, [0.0] * (count - 1), State()), tmp_path)


def test_descend_is_pytorchs_sgd_with_momentum():
    kind, generator = training_round(plan_of(*HEAD, "training.momentum=0.8"), "all"), np.random.default_rng(0)
    state = State(weights=generator.normal(size=9).astype("f4"))
    parameter = torch.nn.Parameter(torch.tensor(state.weights))
    optimiser = torch.optim.SGD([parameter], lr=0.3, momentum=0.8)
    for gradient in generator.normal(size=(5, 9)).astype("f4"):
        state, parameter.grad = kind.descend(state, gradient, 0.3), torch.tensor(gradient)
        optimiser.step()
    np.testing.assert_allclose(state.weights, parameter.detach(), rtol=1e-5)


def test_step_size_falls_linearly_and_makes_up_for_sampling():
    plan = plan_of(*HEAD, "training.learning_rate=2", "rounds=4", "training.batch_size=50")
    assert [training_round(plan, "all").step_size(round_) for round_ in (1, 2, 3, 4)] == [8, 6, 4, 2]


@pytest.mark.parametrize(("noise", "growth"), [("sites", 3**0.5), ("shared", 1.5**0.5), ("coordinator", 1)])
def test_derived_step_size_lets_the_noise_move_a_weight_by_a_fixed_amount(noise, growth):
    plan = plan_of(*HEAD, f"privacy.noise={noise}", "privacy.epsilon=1", "rounds=12", "training.momentum=0.9")
    kind = training_round(plan, "all")
    deviation = kind.mechanism(plan.members[0], 1).noise_multiplier * growth / 600
    assert kind.step_size(1) / 0.1 * deviation * math.sqrt(12 / 3) == pytest.approx(1.3)
    assert training_round(plan_of(*HEAD, "privacy.enabled=false"), "all").step_size(1) == pytest.approx(50)


def test_read_statistics_gives_priors_and_the_mean_feature():
    task, features = plan_of().task, np.array([[0.6, 0], [0, 0.8], [0, 0.4], [30, 40]])
    total = sum_statistics(task, np.array([0, 1, 1, 2]), np.ones(4), features)
    priors, centre = read_statistics(task, 100 * total, noise=0)
    np.testing.assert_allclose(priors, [0.25, 0.5, 0.25])
    # The last is scaled to 1.
    np.testing.assert_allclose(centre, [(0.6 + 0.6) / 4, (0.8 + 0.4 + 0.8) / 4], rtol=1e-6)


def test_count_lost_in_the_noise_is_raised_to_the_noise():
    priors, _ = read_statistics(plan_of().task, np.array([90.0, -7, 1]), noise=5)
    np.testing.assert_allclose(priors, [0.9, 0.05, 0.05])


def test_lost_statistics_round_is_made_up_only_for_a_centred_head():
    for recipe, expected in ((HEAD, StatisticsRound), (JOINT, WeightsRound)):
        plan = plan_of(*recipe)
        terms = RoundTerms(
            study=plan.study_id, group="all", round=1, parent=plan.study_id, key_epoch=0, capacity=1
        )
        assert type(kind_of(plan, terms)) is expected


@pytest.mark.parametrize(
    ("settings", "hospitals", "expected"),
    [
        (HEAD, 3, ("shared", 1, 3)),
        (HEAD, 4, ("shared", 1, 3)),
        (HEAD, 30, ("shared", 14, 16)),
        (HEAD, 2, ("sites", 1, 2)),
        ((*HEAD, "training.sites_per_round=5"), 10, ("sites", 4, 3)),
        ((*HEAD, "privacy.colluders=3", "training.sites_per_round=5"), 10, ("shared", 3, 5)),
        ((*HEAD, "encryption.enabled=false"), 10, ("sites", None, 3)),
        (JOINT, 10, ("sites", 4, 6)),
    ],
)
def test_noise_is_shared_wherever_that_is_valid(settings, hospitals, expected):
    plan = plan_of(*settings, sizes=[100] * hospitals)
    assert (plan.settings.privacy.noise, plan.settings.privacy.colluders, plan.min_hospitals) == expected


@pytest.mark.parametrize(
    ("settings", "remedy"),
    [((*HEAD, "privacy.colluders=2"), "needs 4 hospitals"), (JOINT, "not several local steps")],
)
def test_shared_noise_is_refused_where_it_is_not_valid(settings, remedy):
    with pytest.raises(PlanError, match=remedy):
        plan_of(*settings, "privacy.noise=shared")


def test_every_registered_variant_loads():
    for registry in (variants.TRAINING_ROUNDS, variants.AGGREGATIONS, variants.NOISE_PLACEMENTS):
        assert all(
            isinstance(variant, type) and not variant.__abstractmethods__ for variant in registry.values()
        )
