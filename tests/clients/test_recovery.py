"""A home that comes back from a backup. `tests/strategies/test_site_care.py` does the same against a real chain."""

import shutil

import pytest

from clients import recovery
from clients.standing import end_study, require_in_force, standing_of
from contracts.own_records import OwnRecords
from fedward_core.errors import BudgetError, PolicyError
from tests.support.homes import GRADIENTS


def back_up(home):
    """Returns the function that puts the backup in the home's place."""
    backup = shutil.copytree(home.folder, home.folder.with_name("backup"))

    def restore():
        shutil.rmtree(home.folder)
        shutil.copytree(backup, home.folder)

    return restore


def records_of(rounds, **more):
    return OwnRecords(registered=True, updates={round_: f"{round_:064x}" for round_ in rounds}, **more)


def test_home_that_remembers_all_it_signed_goes_on(desk):
    desk.spend(plan := desk.approve(*GRADIENTS), [0, 1, 2])
    epsilon = desk.home.budget.charged_epsilon(plan.study_id)
    recovery.notice_restore(desk.home, {plan.study_id: records_of([0, 1], epsilon=epsilon + 1e-6)})
    desk.spend(plan, [3])


@pytest.mark.parametrize(
    "more", [{"updates": {1: "1" * 64}}, {"counts_posted": True}, {"epsilon": 7.9}, {"withdrawn": True}]
)
def test_each_kind_of_forgotten_record_holds_the_home_back_and_counts_in_full(desk, more):
    desk.spend(plan := desk.approve(*GRADIENTS), [0])
    (secret := desk.home.files_of(plan.study_id).mask_key).write_bytes(b"old")
    with pytest.raises(BudgetError, match="site recover"):
        recovery.notice_restore(desk.home, {plan.study_id: OwnRecords(**more)})
    assert not secret.exists()
    assert desk.home.totals().spent.epsilon == pytest.approx(8, abs=0.01)
    for refused in (
        lambda: recovery.notice_restore(desk.home, {}),  # A shortened chain does not undo it.
        lambda: desk.spend(plan, [2]),
        lambda: require_in_force(desk.home, plan, plan.members[0]),
        desk.approve,
    ):
        with pytest.raises(BudgetError, match="site recover"):
            refused()


def test_old_budget_file_alone_is_noticed_without_a_ledger(desk):
    old = desk.home.budget.path.read_bytes()
    desk.approve(*GRADIENTS)
    desk.home.budget.path.write_bytes(old)
    with pytest.raises(BudgetError, match="its budget does not know"):
        desk.approve(*GRADIENTS)
    assert desk.home.totals().spent.epsilon == pytest.approx(8, abs=0.01)


def test_running_study_goes_on_after_recovery_and_answers_no_round_again(desk):
    desk.spend(plan := desk.approve(*GRADIENTS), [0])
    restore, study, budget = back_up(desk.home), plan.study_id, desk.home.budget
    desk.spend(plan, [1, 2])
    signed = {study: records_of([0, 1, 2], epsilon=(epsilon := budget.charged_epsilon(study)))}
    restore()
    with pytest.raises(BudgetError, match="Not every study"):
        recovery.recover(desk.home, signed, later=[], standings={}, confirmed_by="Ada")
    recovery.recover(desk.home, signed, later=[], standings={study: "open"}, confirmed_by="Ada")
    recovery.notice_restore(desk.home, signed)
    assert (budget.answer_to(study, "round 2"), budget.charged_epsilon(study)) == (f"{2:064x}", epsilon)
    assert budget.spent()[study][0] == pytest.approx(8, abs=0.01)
    # The coordinator may have hidden that round 3 was answered too, so it counts on top.
    desk.spend(plan, [3])
    assert budget.charged_epsilon(study) <= 8 < 9 < budget.spent()[study][0]


def test_forgotten_studies_and_withdrawals_are_taken_back_in(desk):
    left, hidden = desk.approve(*GRADIENTS), desk.approve(*GRADIENTS)
    restore = back_up(desk.home)
    desk.spend(later := desk.approve(*GRADIENTS), [0])
    for plan in (left, hidden):
        end_study(desk.home, plan, "withdrawn")
    restore()
    signed = {later.study_id: records_of([0]), left.study_id: OwnRecords(withdrawn=True)}
    with pytest.raises(BudgetError, match="which it does not know"):
        recovery.notice_restore(desk.home, signed)
    assert recovery.open_questions(desk.home, signed, []) == ([later.study_id], [hidden.study_id])
    standings = {later.study_id: "finished", hidden.study_id: "withdrawn"}
    recovery.recover(desk.home, signed, later=[later], standings=standings, confirmed_by="Ada")
    recovery.notice_restore(desk.home, signed)
    assert [epsilon for epsilon, _ in desk.home.budget.spent().values()] == pytest.approx([8] * 3, abs=0.01)
    assert standing_of(desk.home, left) == "withdrawn"
    with pytest.raises(PolicyError, match="withdrawn"):
        require_in_force(desk.home, hidden, hidden.members[0])
