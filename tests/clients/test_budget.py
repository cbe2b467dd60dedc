"""The budget: reserved at approval, charged before release, and added up by a Rényi filter."""

import math
import os
import signal
import sqlite3
import tarfile
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import dp_accounting
import pytest
from scipy.stats import norm

from clients.budget import database
from clients.budget.accounts import Account, detection_rate
from clients.home import Home
from clients.standing import end_study, standing_of
from fedward_core.dp.mechanism import Mechanism
from fedward_core.dp.schedule import Schedule
from fedward_core.errors import BudgetError
from tests.support.homes import GRADIENTS, Desk


def spent(desk, plan):
    return desk.home.budget.spent()[plan.study_id][0]


def independent_epsilon(plans, order):
    """Google's Rényi accountant, on every round of `plans`, at one order."""
    accountant = dp_accounting.rdp.RdpAccountant([order])
    for plan in plans:
        schedule = Schedule(plan)
        for round_ in schedule.rounds:
            mechanism = schedule.for_round(plan.member("north"), round_)
            gaussian = dp_accounting.GaussianDpEvent(mechanism.noise_multiplier)
            accountant.compose(
                dp_accounting.PoissonSampledDpEvent(mechanism.sample_rate, gaussian), mechanism.steps
            )
    return accountant.get_epsilon(1e-5)


def test_limit_of_24_admits_five_joint_studies_at_8_and_all_can_finish(tmp_path):
    desk, words = Desk(tmp_path), (*GRADIENTS, "rounds=60")
    plans = [desk.approve(*words) for _ in range(5)]
    with pytest.raises(BudgetError, match="max_epsilon_total = 24"):
        desk.approve(*words)
    totals = desk.home.totals()
    assert (totals.spent.epsilon, len(desk.home.studies())) == (0, 5)
    assert 23 < totals.committed.epsilon <= 24
    assert totals.committed.epsilon == pytest.approx(independent_epsilon(plans, totals.renyi.order), rel=1e-3)
    assert independent_epsilon([*plans, plans[0]], totals.renyi.order) > 24

    budget = replace(desk.home.budget, durable=False)
    for plan in plans:
        schedule = Schedule(plan)
        for round_ in schedule.rounds:
            budget.charge(
                plan, f"round {round_}", "train", schedule.for_round(plan.members[0], round_), limit=24
            )
    assert desk.home.totals().spent.epsilon == pytest.approx(totals.committed.epsilon, rel=1e-3)


def test_sampled_studies_add_up_as_in_dp_accounting(tmp_path):
    desk = Desk(tmp_path, max_epsilon_total=12)  # Its order is whole, at which both libraries are exact.
    plans = [desk.approve("training.batch_size=10", "privacy.epsilon=4") for _ in range(2)]
    for plan in plans:
        desk.spend(plan)
    totals = desk.home.totals()
    assert totals.renyi.order == 3
    assert totals.spent.filtered == pytest.approx(independent_epsilon(plans, 3), rel=1e-6)


def test_filter_is_fixed_once_a_study_has_released_something(desk):
    desk.spend(desk.approve(*GRADIENTS), [0])
    fixed = desk.home.totals().renyi
    desk.set_policy(max_epsilon_total=200, max_delta=1e-3)
    desk.approve(*GRADIENTS)
    assert desk.home.totals().renyi == fixed


@pytest.mark.parametrize("standing", ["cancelled", "withdrawn", "finished"])
def test_ended_study_frees_what_it_did_not_spend_and_spends_no_more(tmp_path, standing):
    desk = Desk(tmp_path, max_epsilon_total=12)
    desk.spend(first := desk.approve(*GRADIENTS), [0])
    with pytest.raises(BudgetError, match="spent and reserved"):
        desk.approve(*GRADIENTS)
    end_study(desk.home, first, standing)
    totals = desk.home.totals()
    assert totals.committed == totals.spent
    assert totals.spent.epsilon == spent(desk, first) > 0
    desk.approve(*GRADIENTS)
    with pytest.raises(BudgetError, match=f"is {standing}"):
        desk.spend(first, [1])


def test_limit_of_8_admits_one_study_at_8_which_then_keeps_its_reservation(tmp_path):
    desk = Desk(tmp_path, max_epsilon_total=8)
    end_study(desk.home, desk.approve(*GRADIENTS), "cancelled")
    desk.spend(plan := desk.approve(*GRADIENTS), [0])
    end_study(desk.home, plan, "cancelled")
    with pytest.raises(BudgetError):
        desk.approve(*GRADIENTS, "privacy.epsilon=1")


def test_spending_grows_by_round_and_stops_at_the_plans_epsilon(desk):
    plan, seen = desk.approve(), []
    for round_ in range(4):
        desk.spend(plan, [round_, round_])
        seen.append(spent(desk, plan))
    with pytest.raises(BudgetError, match="not among the releases"):
        desk.spend(plan, [4])
    assert seen == sorted(set(seen))
    assert 7.95 < seen[-1] == spent(desk, plan) <= 8


def test_only_what_was_reserved_can_be_charged(desk):
    plan, budget = desk.approve(*GRADIENTS), desk.home.budget
    whole = Schedule(plan).single_release(clip=1)
    for split, mechanism in (("train", Mechanism(1, 0.3)), ("train", None), ("train", whole), ("val", whole)):
        with pytest.raises(BudgetError, match="not among the releases"):
            budget.charge(plan, "anything", split, mechanism, limit=None)
    with pytest.raises(BudgetError, match="no reservation"):
        desk.spend(desk.plan(*GRADIENTS), [0])
    assert budget.spent() == {}


def test_member_for_inference_only_can_be_charged_nothing(desk):
    plan = desk.approve(plan=desk.plan("kind=ensemble", card=desk.home.card(0, held_out=10, trains=False)))
    for split in ("train", "val", "test"):
        with pytest.raises(BudgetError, match="not among the releases"):
            desk.home.budget.charge(plan, "counts", split, Schedule(plan).single_release(clip=1), limit=None)
    assert desk.home.totals().committed.epsilon == 0


def test_study_costs_its_dearest_split(desk):
    desk.spend(plan := desk.approve(*GRADIENTS))
    before = desk.home.totals().spent
    desk.home.budget.charge(plan, "metrics", "test", Schedule(plan).single_release(clip=1), limit=24)
    assert desk.home.totals().spent.cost == pytest.approx(before.cost, rel=0.01)
    assert spent(desk, plan) <= 8


def test_charges_record_their_unit_and_whom_they_hold_against(tmp_path):
    desk = Desk(tmp_path, unit="lesion", narrowest_unit="lesion", allow_coordinator_noise=True)
    desk.spend(desk.approve(*GRADIENTS), [0])
    assert desk.home.totals().if_all_collude == desk.home.totals().committed
    desk.spend(desk.approve(*GRADIENTS, "privacy.noise=coordinator"), [0])
    with closing(sqlite3.connect(desk.home.budget.path)) as file:
        units, against = zip(*file.execute("SELECT unit, against FROM charges ORDER BY rowid"), strict=True)
    assert units == ("lesion", "lesion")
    assert ["coordinator" in each for each in against] == [False, True]
    totals = desk.home.totals()
    assert (totals.unit, totals.against, totals.if_all_collude.epsilon) == ("lesion", against[1:], math.inf)
    assert "If all other parties collude, no ε holds" in totals.in_words()


def test_detection_rate_is_that_of_the_best_test_of_a_gaussian(desk):
    plan = desk.plan(*GRADIENTS)
    best = norm.cdf(norm.ppf(0.01) + 1 / Schedule(plan).single_release(clip=1).noise_multiplier)
    releases = Account.for_plan(plan, plan.members[0], "patient").committed()
    assert best <= detection_rate(releases, false_alarms=0.01) < best + 0.01


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("durable", [True, False])
def test_budget_survives_sigkill(desk, durable):
    plan = desk.approve(*GRADIENTS)
    mechanism = Schedule(plan).single_release(clip=1)
    if (child := os.fork()) == 0:
        try:
            replace(desk.home.budget, durable=durable).charge(plan, "metrics", "test", mechanism, limit=None)
        finally:
            os.kill(os.getpid(), signal.SIGKILL)
    assert os.waitpid(child, 0)[1] == signal.SIGKILL
    assert spent(desk, plan) == pytest.approx(8, abs=0.01)


def test_real_sites_changes_wait_for_the_disk(desk):
    with database.transaction(
        desk.home.budget.path, durable=desk.home.budget.durable, approved=tuple
    ) as file:
        assert file.execute("PRAGMA synchronous").fetchone() == (3,)


@pytest.mark.parametrize("content", [None, b"", b"not a database" * 100])
def test_lost_or_damaged_budget_is_not_an_unspent_one(desk, content):
    plan, path = desk.plan(), desk.home.budget.path
    path.unlink() if content is None else path.write_bytes(content)
    with pytest.raises(BudgetError, match="Restore"):
        desk.approve(plan=plan)


def test_query_budget_is_durable_and_per_asker(desk):
    desk.home.budget.charge_queries("study", "a", 8, limit=10)
    with pytest.raises(BudgetError, match="query_budget"):
        desk.home.budget.charge_queries("study", "a", 3, limit=10)
    desk.home.budget.charge_queries("study", "a", 2, limit=10)
    desk.home.budget.charge_queries("study", "b", 10, limit=10)


@pytest.fixture
def old_home(tmp_path):
    """A home that release 0.1 left after a whole study."""
    with tarfile.open(Path(__file__).parents[1] / "stored" / "format-1.tar.xz") as archive:
        archive.extractall(tmp_path, [each for each in archive if "sites/1" in each.name], filter="data")
    return Home(tmp_path / "run" / "sites" / "1")


def alter(home, statements):
    with closing(sqlite3.connect(home.budget.path)) as file:
        file.executescript(statements)


def test_version_1_migrates_from_its_charges_and_not_its_epsilon(old_home):
    alter(old_home, "UPDATE studies SET epsilon = 0.1; INSERT INTO queries VALUES ('study', 'a', 9)")
    plan = old_home.approved_plan(*old_home.studies())
    assert old_home.budget.spent() == {plan.study_id: pytest.approx((7.995358, 1e-5))}
    assert old_home.budget.answer_to(plan.study_id, "round 2").startswith("47262c2c")
    assert (standing_of(old_home, plan), old_home.totals().unit) == ("finished", "patient")
    with pytest.raises(BudgetError, match="query_budget"):
        old_home.budget.charge_queries("study", "a", 2, limit=10)


def test_study_under_way_in_version_1_is_reserved_and_can_finish(old_home):
    alter(old_home, "DELETE FROM charges WHERE release IN ('round 2', 'test metrics')")
    plan = old_home.approved_plan(*old_home.studies())
    totals, schedule = old_home.totals(), Schedule(plan)
    assert totals.spent.epsilon < 7 < totals.committed.epsilon <= 8
    old_home.budget.charge(plan, "round 2", "train", schedule.for_round(plan.members[0], 2), limit=8)
    old_home.budget.charge(plan, "test metrics", "test", schedule.single_release(clip=1), limit=8)


def test_withdrawal_under_version_1_still_holds(old_home):
    old_home.log("withdrew", study=old_home.studies()[0])
    assert standing_of(old_home, old_home.approved_plan(*old_home.studies())) == "withdrawn"
