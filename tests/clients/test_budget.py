import signal
import subprocess
import sys

import pytest

from clients import approval
from clients.budget import Budget
from clients.home import Home, SiteSettings
from clients.policy import Policy
from fedward_core.data.catalogue import Catalogue, Record
from fedward_core.dp.mechanism import Mechanism
from fedward_core.dp.schedule import Schedule
from fedward_core.errors import BudgetError, DataError, PolicyError
from fedward_core.plan import Plan
from tests.support.plans import member, plan_of

STEP = Mechanism(clip=1, noise_multiplier=2)


@pytest.fixture
def budget(tmp_path):
    budget = Budget(tmp_path / "budget.sqlite")
    budget.create()
    return budget


def spent(budget, plan):
    return Budget(budget.path).spent()[plan.study_id][0]


def test_spending_grows_by_round_and_stops_at_the_plans_epsilon(budget):
    plan, seen = plan_of("rounds=3"), []
    schedule = Schedule(plan)
    for round_ in schedule.rounds:
        budget.charge(
            plan, f"round {round_}", "train", schedule.for_round(plan.members[0], round_), limit=None
        )
        seen.append(spent(budget, plan))
    with pytest.raises(BudgetError, match="past the approved 8"):
        budget.charge(plan, "round 4", "train", schedule.for_round(plan.members[0], 1), limit=None)
    assert seen == sorted(set(seen))
    assert 7.95 < seen[-1] == spent(budget, plan) <= 8


@pytest.mark.parametrize("mechanism", [Mechanism(clip=1, noise_multiplier=0.3), None])
def test_lowered_noise_is_refused(budget, mechanism):
    with pytest.raises(BudgetError):
        budget.charge(plan_of(), "round 1", "train", mechanism, limit=None)


def test_study_costs_its_dearest_split(budget):
    plan = plan_of()
    budget.charge(plan, "round 1", "train", STEP, limit=None)
    once = spent(budget, plan)
    budget.charge(plan, "metrics", "test", STEP, limit=None)
    assert spent(budget, plan) == once
    budget.charge(plan, "round 2", "train", STEP, limit=None)
    assert spent(budget, plan) > once


def test_new_name_or_seed_does_not_reset_the_budget(budget):
    budget.charge(plan_of("name=first"), "round 1", "train", STEP, limit=3)
    with pytest.raises(BudgetError, match="over all studies"):
        budget.charge(plan_of("name=second", "seed=1"), "round 1", "train", STEP, limit=3)


KILLED = """
import os, sys, pathlib
from clients.budget import Budget, Mechanism, Plan
budget, plan = map(pathlib.Path, sys.argv[1:])
Budget(budget).charge(Plan.load(plan), "round 1", "train", Mechanism(1, 2), limit=None)
os.kill(os.getpid(), 9)
"""


def test_budget_survives_sigkill(budget, tmp_path):
    (plan := plan_of()).save(tmp_path / "plan.json")
    process = subprocess.run([sys.executable, "-c", KILLED, budget.path, tmp_path / "plan.json"], check=False)
    assert process.returncode == -signal.SIGKILL
    assert spent(budget, plan) == pytest.approx(1.993, abs=1e-3)


def test_lost_budget_is_not_an_unspent_one(budget):
    budget.path.unlink()
    with pytest.raises(BudgetError, match="Restore"):
        budget.charge(plan_of(), "round 1", "train", STEP, limit=None)


def test_query_budget_is_durable_and_per_asker(budget):
    budget.charge_queries("study", "a", 8, limit=10)
    with pytest.raises(BudgetError, match="query_budget"):
        Budget(budget.path).charge_queries("study", "a", 3, limit=10)
    budget.charge_queries("study", "a", 2, limit=10)
    budget.charge_queries("study", "b", 10, limit=10)


@pytest.mark.parametrize(
    ("overrides", "rule"),
    [
        (["privacy.enabled=false"], "require_privacy"),
        (["privacy.epsilon=9"], "max_epsilon_per_study"),
        (["privacy.delta=1e-3"], "max_delta"),
        (["encryption.enabled=false"], "require_encryption"),
        (["training.min_hospitals=2"], "min_hospitals"),
        (["training.sites_per_round=1"], "min_hospitals"),
        (["model.name=resnet18", "model.pretrained=true"], "huggingface.co"),
        (["ledger.rpc=http://chain.invalid:8545"], "chain.invalid"),
    ],
)
def test_default_policy_refuses(overrides, rule):
    plan = plan_of(*overrides)
    with pytest.raises(PolicyError, match=rule):
        Policy().check(plan, plan.members[0])


def test_approval_refuses_a_substituted_key_undeclared_images_and_an_overdraft(tmp_path):
    home = Home.create(
        tmp_path / "home", SiteSettings(name="site-0", hospital="site-0", policy=Policy(max_epsilon_total=9))
    )
    images = Catalogue(
        ("a", "b", "c"), tuple(Record(f"{n}.png", 0, str(n), None, "train") for n in range(10))
    )

    def plan_with(card):
        return Plan.parse(
            plan_of().model_dump() | {"founders": [card, member("x"), member("y")]}, source="test"
        )

    approval.approve(home, first := plan_with(home.card(10)), images)
    with pytest.raises(PolicyError, match="other keys"):
        approval.approve(home, plan_with(member("site-0")), images)
    with pytest.raises(DataError, match="declared 2"):
        approval.approve(home, plan_with(home.card(2)), images)
    home.budget.charge(first, "round 1", "train", STEP, limit=None)
    with pytest.raises(BudgetError, match="max_epsilon_total"):
        approval.approve(home, plan_with(home.card(10)), images)
    assert home.studies() == [first.study_id]
