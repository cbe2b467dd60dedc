import random
import subprocess
import sys

import dp_accounting
import numpy as np
import pytest
import torch
from scipy import stats

from fedward_core.dp import randomness
from fedward_core.dp.accounting import epsilon_of
from fedward_core.dp.mechanism import Mechanism
from fedward_core.dp.schedule import Schedule
from tests.support.plans import plan_of
from tests.support.studies import HEAD


def independent_epsilon(mechanisms, delta, accountant):
    """By Google's dp-accounting, which shares no code with Opacus."""
    for each in set(mechanisms):
        event = dp_accounting.GaussianDpEvent(each.noise_multiplier)
        if each.sample_rate < 1:
            event = dp_accounting.PoissonSampledDpEvent(each.sample_rate, event)
        accountant.compose(event, each.steps * mechanisms.count(each))
    return accountant.get_epsilon(delta)


@pytest.mark.parametrize("epsilon", [0.5, 1, 8])
@pytest.mark.parametrize(
    "recipe", [HEAD, (*HEAD, "privacy.noise=coordinator"), (), ("training.local_epochs=3",)]
)
def test_whole_study_costs_the_plans_epsilon_by_an_independent_accountant(epsilon, recipe):
    plan = plan_of(*recipe, f"privacy.epsilon={epsilon}", "rounds=20", sizes=(700, 900, 5000))
    schedule = Schedule(plan)
    mechanisms = [schedule.for_round(plan.members[0], round_) for round_ in schedule.rounds]
    reported = epsilon_of(mechanisms, 1e-5)
    exact = independent_epsilon(
        mechanisms, 1e-5, dp_accounting.pld.PLDAccountant(value_discretization_interval=5e-4)
    )
    assert 0.995 * epsilon < reported <= epsilon
    if mechanisms[-1].sample_rate == 1:
        assert reported == pytest.approx(exact, rel=1e-3)
    else:
        renyi = independent_epsilon(mechanisms, 1e-5, dp_accounting.rdp.RdpAccountant())
        assert exact < reported == pytest.approx(renyi, rel=0.01)


def test_single_release_and_site_level_step_cost_their_own_epsilon():
    schedule = Schedule(plan_of("privacy.epsilon=2", "privacy.site_level.epsilon=5", "rounds=7"))
    single = independent_epsilon([schedule.single_release(clip=3)], 1e-5, dp_accounting.pld.PLDAccountant())
    site_level = independent_epsilon([schedule.site_level] * 7, 1e-3, dp_accounting.pld.PLDAccountant())
    assert (single, site_level) == pytest.approx((2, 5), rel=2e-3)


def test_coordinators_noise_is_the_one_that_every_site_accounts():
    plan = plan_of(*HEAD, "privacy.noise=coordinator", "training.batch_size=20")
    assert len({Schedule(plan).for_round(site, 1) for site in plan.members}) == 1


def test_no_noise_costs_everything():
    assert epsilon_of([Mechanism(1, 0)], 1e-5) == np.inf


def test_sampling_rate_used_is_the_one_accounted():
    sizes = [len(Mechanism(1, 1, sample_rate=0.03).sample(5000)) for _ in range(2000)]
    assert np.mean(sizes) == pytest.approx(150, abs=2)
    assert np.var(sizes) == pytest.approx(150 * 0.97, rel=0.25)  # Poisson sampling, not batches of one size.


def test_noise_is_gaussian_with_the_calibrated_variance():
    mechanism = Mechanism(clip=0.5, noise_multiplier=6)
    noise = mechanism.add_noise(np.full(200_001, 7.0)) - 7
    assert stats.kstest(noise, stats.norm(0, 3).cdf).pvalue > 1e-8
    integers = mechanism.integer_noise(200_000, steps_per_unit=1000)
    assert integers.dtype == np.int64
    assert integers.std() == pytest.approx(6 * (500 + 200_000**0.5), rel=0.01)


def test_no_seed_reproduces_noise_or_sampling():
    def draw():
        random.seed(0), np.random.seed(0), torch.manual_seed(0)
        return randomness.gaussian(8).tolist(), Mechanism(1, 1, 0.5).sample(200).tolist()

    first, second = draw(), draw()
    assert first[0] != second[0]
    assert first[1] != second[1]


def test_accountants_are_opacus_own_and_load_without_pytorch():
    code = (
        "import sys; from fedward_core.dp.opacus_analysis import analysis;"
        "print(analysis('rdp').__file__, analysis('gdp').eps_from_mu(mu=1, delta=1e-5), 'torch' in sys.modules)"
    )
    output = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    file, epsilon, torch_loaded = output.split()
    assert file.endswith("opacus/accountants/analysis/rdp.py")
    assert (float(epsilon), torch_loaded) == (pytest.approx(4.3772, abs=1e-4), "False")
