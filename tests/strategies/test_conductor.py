"""A study's state: waiting, pausing, cancelling and resuming, and who may be asked for what."""

import shutil

import pytest

from clients import approval, handlers
from clients.home import Home, SiteSettings
from clients.site import Site
from fedward.run import Run
from fedward_core import messages, state
from fedward_core.errors import LedgerError, StudyError
from fedward_core.events import EventLog
from fedward_core.messages import Agree, Count, Join, ShareKeys, SumScores
from fedward_core.state import StudyState
from strategies import patience
from strategies.encrypted import EncryptedAggregation
from strategies.wiring import Wiring
from tests.support.rounds import joined
from tests.support.studies import (
    ENSEMBLE,
    HEAD,
    LocalGrid,
    conduct_once,
    create,
    deliver,
    finish,
    instruction_of,
    opened,
    site_of,
)

SMALL = (*HEAD, "rounds=3", "data.generated=150")


def at_round(number, action):
    def courier(message):
        instruction = instruction_of(message)
        if isinstance(instruction, messages.Train) and instruction.terms.round == number:
            action()
        return deliver(message)

    return LocalGrid(courier)


def test_paused_study_stays_paused_and_resumes_at_no_further_cost(tmp_path):
    run = create(tmp_path, *SMALL)
    assert StudyState.load(run).status == "issued"
    assert conduct_once(run, at_round(2, lambda: state.request(run, "pause"))) == StudyState(
        status="paused", round=1
    )
    EventLog(run).note("A note changes nothing.")
    assert conduct_once(run).status == "paused"
    state.resume(run)
    assert conduct_once(run) == StudyState(status="completed", round=3)
    assert [version.round for version in Run(run).versions()] == [0, 1, 2, 3]
    assert site_of(run).epsilon <= 8
    EventLog(run).note("Nor does one after the ending.")
    assert StudyState.load(run).status == "completed"


def test_cancelled_study_closes_its_ledger_for_good(tmp_path):
    run = create(tmp_path, *SMALL)
    requested = []
    grid = at_round(2, lambda: requested or requested.append(state.request(run, "cancel")))
    assert conduct_once(run, grid).status == "cancelled"
    with pytest.raises(StudyError, match="cancelled for good"):
        state.resume(run)
    with opened(run) as study, pytest.raises(LedgerError):
        site_of(run).ledger.post_update("all", 3, "1" * 64, study.ledger.latest("all").digest, 8)
    assert Run(run).audit().ok


@pytest.mark.usefixtures("as_if_real")
def test_real_study_waits_for_a_site_and_goes_on_by_itself(tmp_path):
    def away(message):
        instruction = instruction_of(message)
        is_away = instruction.route.site == "hospital-3" and getattr(instruction, "terms", None)
        if is_away and instruction.terms.round == 2 and len(seen) < 2 * patience.ATTEMPTS:
            seen.append(StudyState.load(run))
            return messages.answer(message, messages.Reply(site="hospital-3", refusal="disk-full"))
        return deliver(message)

    run, seen = create(tmp_path, *SMALL), []
    assert conduct_once(run, LocalGrid(away)).status == "completed"
    assert (seen[-1].status, seen[-1].round) == ("waiting", 1)
    assert "Round 2 is waiting for hospital-3" in seen[-1].reason
    assert "disk-full" in seen[-1].reason
    events = EventLog(run).read()
    assert [event.round for event in events if event.phase == "train"] == [0, 1, 2, 3]
    assert [event.kind for event in events].count("waiting") == 1


def away_for(count, site, kind):
    """A grid on which `site` is unreachable from its first instruction of this kind, for `count` messages."""
    missed = []

    def courier(message):
        instruction = instruction_of(message)
        if instruction.route.site == site and (missed or kind(instruction)) and len(missed) < count:
            missed.append(instruction)
            return None
        return deliver(message)

    return LocalGrid(courier)


@pytest.fixture
def as_if_real(monkeypatch):
    monkeypatch.setattr(Wiring, "is_simulation", False)
    monkeypatch.setattr(patience, "LONGEST_PAUSE", 0.0)


@pytest.mark.usefixtures("as_if_real")
def test_site_that_misses_the_closing_exchange_still_gets_the_model(tmp_path):
    run = create(tmp_path, *SMALL, "rounds=1", "training.deadline=0.2")
    finish(run, away_for(2, "hospital-3", lambda instruction: isinstance(instruction, messages.Close)))
    assert Run(run, site="hospital-3").model()[0] == Run(run).summary.models["all"]
    assert Run(run).summary.status == "completed"


@pytest.mark.usefixtures("as_if_real")
def test_real_study_waits_for_a_site_that_it_needs_only_to_attest(tmp_path):
    two_sites = ("partition.hospitals=1", "partition.sites_per_hospital=2", "training.deadline=0.1")
    run = create(tmp_path, *SMALL, *two_sites, "rounds=2")
    in_round_one = away_for(
        7, "hospital-1-b", lambda each: getattr(each, "terms", None) and each.terms.round == 1
    )
    assert conduct_once(run, in_round_one).status == "completed"


def test_group_gets_a_new_key_even_if_a_site_leaves_while_it_is_shared(tmp_path):
    def courier(message):
        if isinstance(instruction_of(message), ShareKeys) and not left:
            left.append(site_of(run, 0).ledger.withdraw())
        return deliver(message)

    run, left = create(tmp_path, *SMALL, "rounds=1", "partition.hospitals=4"), []
    assert conduct_once(run, LocalGrid(courier)).status == "completed"


def test_member_cannot_burn_every_round_by_saying_that_it_has_answered(tmp_path):
    def courier(message):
        instruction = instruction_of(message)
        if instruction.route.site == "hospital-1" and getattr(instruction, "task", None) == "upload":
            return messages.answer(message, messages.Reply(site="hospital-1", refusal="already-answered"))
        return deliver(message)

    run = create(tmp_path, *SMALL, "rounds=6", "partition.hospitals=4")
    assert conduct_once(run, LocalGrid(courier)).status == "completed"
    assert [version.round for version in Run(run).versions()] == [1, 3, 4, 5, 6]


def test_someones_own_strategy_writes_the_summary_and_closes_the_ledger(tmp_path):
    class Mine(EncryptedAggregation):
        def aggregate_train(self, server_round, replies):
            rounds.append(server_round)
            return super().aggregate_train(server_round, replies)

    run, rounds = create(tmp_path, *SMALL), []
    with opened(run) as study:
        result = Mine(study, "all").start(LocalGrid(), initial_arrays=None, num_rounds=99)
        with pytest.raises(LedgerError):
            site_of(run).ledger.post_update("all", 9, "1" * 64, study.ledger.latest("all").digest, 8)
    assert (rounds, Run(run).summary.status, len(result.arrays)) == ([0, 1, 2, 3], "completed", 1)


@pytest.mark.parametrize("gated", [True, False])
def test_instruction_outside_a_sites_role_is_refused_before_its_handler(tmp_path, gated, monkeypatch):
    called = []
    for kind, (is_for, _) in handlers._HANDLERS.items():
        if kind in (Count, Agree, ShareKeys, SumScores):
            spy = (is_for if gated else lambda _: True, lambda site, *_: called.append(site))
            monkeypatch.setitem(handlers._HANDLERS, kind, spy)
    with joined(tmp_path / "joint", *SMALL, "encryption.enabled=false") as joint:
        route = joint.study.route(joint.sites[0].member)
        asked = [Count(route=route), Agree(route=route, sites=()), SumScores(route=route, mask_keys={})]
        asked.append(ShareKeys(route=route, key_epoch=0, keys=None))
        refusals = {messages.reply_in(deliver(joint.study.message(each))).refusal for each in asked}
    assert (refusals == {"not-approved"}, not called) == (gated, gated)


def test_inference_only_member_spends_nothing_whatever_it_is_asked(tmp_path):
    run = create(tmp_path, *ENSEMBLE, "data.generated=150")
    founder = site_of(run)
    home = Home.create(run / "sites" / "4", SiteSettings(name="asker", hospital="asker", simulated=True))
    home.save_settings(home.settings.model_copy(update={"policy": founder.home.settings.policy}))
    plan = founder.plan.amended([home.card(0, held_out=100, trains=False)])
    for site in (site_of(run, index) for index in range(3)):
        approval.approve(site.home, plan, site.catalogue)
    approval.approve(home, plan, founder.catalogue)
    plan.save(run / "plan.json")
    with opened(run) as study:
        grid, study.attendance.nodes = LocalGrid(), dict.fromkeys(plan.public_keys, 2)
        for member in plan.members:
            join = Join(route=study.route(member), deployment=study.deployment.model_dump_json())
            grid.push_messages([study.message(join)])
        assert study.ledger.standing("asker") == "registered"
        reply = messages.reply_in(deliver(study.message(Count(route=study.route(plan.member("asker"))))))
    assert (reply.refusal, Site(home, plan).epsilon) == ("not-approved", 0)


def test_run_without_its_sites_folder_holds_no_secret_and_still_passes_its_audit(tmp_path):
    run = finish(create(tmp_path, *SMALL))
    secrets = [path.read_bytes() for path in (run / "sites").rglob("identity.json")]
    keys = [key.split(b'"')[0] for content in secrets for key in content.split(b'_key": "')[1:]]
    assert len(keys) == 2 * 4
    shutil.rmtree(run / "sites")
    shared = b"".join(path.read_bytes() for path in run.rglob("*") if path.is_file())
    assert not any(key in shared or bytes.fromhex(key.decode()) in shared for key in keys)
    assert Run(run).audit().ok
