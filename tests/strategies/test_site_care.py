"""Changed files, dropped patients, withdrawals and restored homes in the middle of a real study."""

import shutil
from pathlib import Path

import pytest

from clients import dropping, recovery
from clients.open_sites import close_site
from clients.standing import end_study, standing_of
from contracts.own_records import own_records
from fedward import Run
from fedward_core.errors import StudyError
from fedward_core.messages import SumScores, Train
from fedward_core.rounds.gradients import GradientsRound
from sim import services
from tests.support.hospitals import hospital_table
from tests.support.studies import HEAD, JOINT, LocalGrid, create, deliver, finish, instruction_of, site_of


def before(*steps):
    """A grid that takes each (is_due, action) once, ahead of the first instruction for which `is_due` holds."""
    pending = list(steps)

    def courier(message):
        if pending and pending[0][0](instruction_of(message)):
            pending.pop(0)[1]()
        return deliver(message)

    return LocalGrid(courier)


def is_round(number):
    return lambda instruction: isinstance(instruction, Train) and instruction.terms.round == number


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    return hospital_table(tmp_path_factory.mktemp("table"), 180)


def test_vanished_file_stops_the_site_before_the_charge_and_dropping_it_lets_the_study_finish(
    tmp_path, table
):
    copy = shutil.copytree(table.parent, tmp_path / "data") / table.name
    site = site_of(run := create(tmp_path, *JOINT, f"data.path={copy}", "rounds=1"))
    gone = Path(site.catalogue.split("test").images[0])
    with pytest.raises(StudyError, match=r"bad-data|data"):
        finish(run, before((is_round(1), gone.unlink)))
    assert site.budget.answered(site.plan.study_id) == {"round 0"}
    assert [allowance.used for allowance in site.budget.accounts()[site.plan.study_id].allowances].count(
        0
    ) == 2
    dropping.drop(site.home, changed=True)
    assert Run(finish(run)).summary.status == "completed"


def test_dropped_patient_is_in_no_later_release(tmp_path, table, monkeypatch):
    site = site_of(run := create(tmp_path, *HEAD, f"data.path={table}"))
    train, test = (site.catalogue.split(split).records for split in ("train", "test"))
    used, contribute = [], GradientsRound.contribute

    def watched(self, trainer, state, round_):
        used.extend([len(trainer.examples.labels)] * (trainer.member == site.member))
        return contribute(self, trainer, state, round_)

    monkeypatch.setattr(GradientsRound, "contribute", watched)
    early = is_round(2), lambda: dropping.drop(site.home, patients=[train[0].patient])
    late = (
        lambda each: isinstance(each, SumScores),
        lambda: dropping.drop(site.home, patients=[test[0].patient]),
    )
    finish(run, before(early, late))
    assert used == [len(train), sum(record.patient != train[0].patient for record in train)]
    assert Run(run).view.released().total.sites == tuple(sorted(site.plan.public_keys))
    assert (standing_of(site.home, site.plan), site.epsilon) == ("finished", pytest.approx(8, abs=0.01))


def test_withdrawal_that_the_ledger_lacks_still_holds_and_reaches_it(tmp_path):
    site = site_of(run := create(tmp_path, *HEAD, "partition.hospitals=4", "rounds=3"))
    finish(run, before((is_round(2), lambda: end_study(site.home, site.plan, "withdrawn"))))
    assert site.budget.answered(site.plan.study_id) == {"round 0", "round 1"}
    assert Run(run).versions()[-1].round == 3
    with services.running(run):
        assert site.ledger.standing(site.member.name) == "removed"


def test_restored_home_is_noticed_on_the_ledger_and_finishes_the_study_after_recovery(tmp_path):
    site = site_of(run := create(tmp_path, *HEAD, "rounds=3"))
    home, study, backup = site.home, site.plan.study_id, tmp_path / "backup"

    def restore():
        close_site(home.folder)
        shutil.rmtree(home.folder)
        shutil.copytree(backup, home.folder)

    with pytest.raises(StudyError):
        finish(
            run, before((is_round(1), lambda: shutil.copytree(home.folder, backup)), (is_round(3), restore))
        )
    assert home.budget.answered(study) == {"round 0"}
    assert home.totals().spent.epsilon == pytest.approx(8, abs=0.01)

    home.save_settings(
        home.settings.model_copy(
            update={"policy": home.settings.policy.model_copy(update={"max_epsilon_total": 24})}
        )
    )
    with services.running(run):
        signed = own_records(site.rpc, site.identity.address)
    recovery.recover(home, signed, later=[], standings={study: "open"}, confirmed_by="Ada")
    assert Run(finish(run)).summary.status == "completed"
    assert Run(run).audit().ok
    assert (
        site.files.mask_key.read_bytes()
        != (backup / site.files.mask_key.relative_to(home.folder)).read_bytes()
    )
    assert site.epsilon <= 8 < home.totals().spent.epsilon
