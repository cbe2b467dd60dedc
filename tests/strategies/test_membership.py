"""Sites that are unregistered, silent, late, removed or added, and a coordinator that stops or cheats."""

import json

import numpy as np
import pytest
from flwr.app import ArrayRecord, ConfigRecord

from clients import approval
from clients.home import Home, SiteSettings
from clients.site import Site
from fedward.run import Run
from fedward_core import messages
from fedward_core.errors import IntegrityError, PolicyError, StudyError
from fedward_core.rounds.statistics import StatisticsRound
from fedward_core.store import Store
from fedward_core.versions import Aggregate
from strategies import joining
from strategies.conduct import strategy_for
from tests.support.studies import (
    HEAD,
    LocalGrid,
    create,
    deliver,
    finish,
    instruction_of,
    notes_of,
    opened,
    run_study,
    site_of,
)

FOUR = (*HEAD, "partition.hospitals=4", "rounds=3")


def round_of(message):
    instruction = instruction_of(message)
    return instruction.terms.round if isinstance(instruction, messages.Train) else None


def refusal(message):
    return messages.reply_in(deliver(message)).refusal


def contributors(run):
    return {version.round: len(version.contributors) for version in Run(run).versions()}


def first_round(study):
    joining.gather(study, grid := LocalGrid())
    strategy = strategy_for(study)
    return strategy, list(strategy.configure_train(0, ArrayRecord(), ConfigRecord(), grid))


def test_unregistered_site_cannot_train(tmp_path, monkeypatch):
    run = create(tmp_path, *FOUR)
    with opened(run) as study:
        site = site_of(run, 3)
        site.pin_ledger(study.deployment)
        # The coordinator skips its invitation, yet asks it to train.
        study.attendance.joined.add(site.member.name)
        study.attendance.mask_keys[site.member.name] = site.pairs.mask_key
        _, outgoing = first_round(study)
        assert [refusal(message) for message in outgoing] == [None, None, None, "ledger-refused"]
        assert "hospital-4: ledger-refused" in notes_of(run)
        assert site.epsilon == 0


def test_site_refuses_another_plan_a_forked_model_and_a_rewritten_chain(tmp_path):
    run = create(tmp_path, *FOUR)
    with opened(run) as study:
        strategy, outgoing = first_round(study)
        strategy.aggregate_train(0, map(deliver, outgoing))
        honest = strategy.configure_train(1, ArrayRecord(), ConfigRecord(), LocalGrid())[0]
        instruction, version = instruction_of(honest), messages.blob_in(honest)
        for change in ({"plan": "0" * 64}, {"study": "0" * 64}, {"study": "../.."}):
            other = instruction.model_copy(update={"route": instruction.route.model_copy(update=change)})
            assert refusal(study.message(other, version)) == "not-approved"

        fork = Aggregate.from_bytes(version).model_copy(
            update={"contributors": ("hospital-1", "hospital-2", "hospital-3")}
        )
        terms = instruction.terms.model_copy(update={"parent": Store(tmp_path).put(fork.to_bytes())})
        assert (
            refusal(study.message(instruction.model_copy(update={"terms": terms}), fork.to_bytes()))
            == "altered"
        )

        anchor = site_of(run).folder / "anchor.json"
        remembered = anchor.read_text()
        anchor.write_text(remembered.replace(json.loads(remembered)["marks"][0]["hash"], "0x" + "1" * 64))
        assert refusal(honest) == "altered"
        anchor.write_text(remembered)
        assert refusal(honest) is None


def test_error_leaves_as_a_code_and_its_text_stays_in_the_sites_log(tmp_path, monkeypatch):
    def fail(*_):
        raise ValueError("patient P-0042 in /scans/secret.png")

    monkeypatch.setattr(StatisticsRound, "contribute", fail)
    run, grid = create(tmp_path, *HEAD), LocalGrid()
    with pytest.raises(
        StudyError, match="Round 0 is waiting for hospital-1, hospital-2, hospital-3"
    ) as caught:
        finish(run, grid)
    assert "hospital-1: failed" in str(caught.value)
    assert (
        "P-0042"
        not in repr([reply.content for _, reply in grid.traffic]) + (run / "events.jsonl").read_text()
    )
    assert "P-0042" in (site_of(run).home.folder / "log.jsonl").read_text()
    assert Run(run).summary.status == "failed"


def test_silent_site_costs_one_deadline_and_one_round_and_catches_up(tmp_path):
    def lose(message):
        lost = instruction_of(message).route.site == "hospital-4" and round_of(message) == 1
        return None if lost else deliver(message)

    run = create(tmp_path, *FOUR, "training.deadline=0.5")
    finish(run, LocalGrid(lose))
    assert contributors(run) == {0: 4, 2: 3, 3: 4}
    assert site_of(run, 3).epsilon <= 8


def test_round_with_too_few_hospitals_is_not_released_and_the_study_resumes(tmp_path):
    def refuse(message):
        if round_of(message) == 2 and (site := instruction_of(message).route.site) in (
            "hospital-3",
            "hospital-4",
        ):
            return messages.answer(message, messages.Reply(site=site, refusal="failed"))
        return deliver(message)

    run = create(tmp_path, *FOUR)
    with pytest.raises(StudyError, match="Round 2 is waiting for hospital-3, hospital-4"):
        finish(run, LocalGrid(refuse))
    before = Run(run).versions()
    assert len(before) == len(list((run / "store").iterdir())) == 2
    orphan = Store(run / "store").put(b"saved just before a crash, and never recorded")
    finish(run)
    assert [version.digest for version in Run(run).versions()[:2]] == [version.digest for version in before]
    assert (contributors(run), Run(run).summary.rounds_completed) == (dict.fromkeys(range(4), 4), 3)
    assert not (run / "store" / orphan).exists()
    assert Run(run).summary.privacy.epsilon <= 8
    assert Run(run).audit().ok


@pytest.mark.parametrize("when", ["between rounds", "mid round"])
def test_group_key_changes_after_a_site_leaves(tmp_path, when):
    def leave(message):
        reply = deliver(message)
        site, round_ = instruction_of(message).route.site, round_of(message)
        if (site, round_) == (("hospital-4", 1) if when == "between rounds" else ("hospital-2", 2)):
            site_of(run, 0).ledger.withdraw()
        return reply

    run = create(tmp_path, *FOUR)
    with opened(run) as study:
        strategy_for(study).start(LocalGrid(leave))
        version = study.ledger.versions("all")[-1]
    last = Aggregate.from_bytes(Store(run / "store").get(version.digest))
    assert (version.round, version.final, last.terms.key_epoch, len(last.contributors)) == (3, True, 1, 3)
    assert len(site_of(run, 1).keyring[1].decrypt(last.payload)) >= last.length
    with pytest.raises(PolicyError):
        site_of(run, 0).keyring[1]
    with pytest.raises(IntegrityError):
        site_of(run, 0).keyring[0].bfv.decrypt(last.payload)


def test_amendment_adds_a_site_without_rekeying_the_rest(tmp_path):
    def stop_at_round_two(message):
        if round_of(message) == 2:
            raise KeyboardInterrupt
        return deliver(message)

    run = create(tmp_path, *HEAD, "rounds=3")
    with pytest.raises(KeyboardInterrupt):
        finish(run, LocalGrid(stop_at_round_two))
    founder = site_of(run)
    key = founder.keyring[0]
    settings = SiteSettings(name="late", hospital="late", simulated=True)
    home = Home.create(run / "sites" / "4", settings)
    plan = founder.plan.amended([home.card(100)])
    for each in (*(site_of(run, index).home for index in range(3)), home):
        approval.approve(each, plan, founder.catalogue)
    plan.save(run / "plan.json")
    finish(run)
    assert contributors(run) == {0: 3, 1: 3, 2: 4, 3: 4}
    assert Site(home, plan).keyring[0] == founder.keyring[0] == key
    assert np.array_equal(Run(run, site="late").model()[1].state.weights, Run(run).model()[1].state.weights)
    assert Run(run).audit().ok


def test_rewards_follow_declared_size(tmp_path):
    run = run_study(tmp_path, *HEAD, "ledger.reward_pool=1000000", "partition.by=dirichlet")
    with opened(run) as study:
        sizes, rewards = zip(
            *((site.size, study.ledger.reward(site.name)) for site in study.plan.members), strict=True
        )
    assert rewards == pytest.approx(np.array(sizes) * 1e6 / sum(sizes), abs=1)
