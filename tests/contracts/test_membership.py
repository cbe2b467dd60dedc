import pytest

from contracts.contract import Contract
from contracts.ledger import Ledger, deploy
from contracts.node import Node
from contracts.terms import Terms, seat_of
from fedward_core.errors import IntegrityError, LedgerError
from fedward_core.identity import Identity
from tests.support.ledger import Study, digest, fund

SITES = {"a1": 10, "a2": 10, "b1": 20, "c1": 30}


def test_only_a_planned_site_registers_and_only_on_its_terms(rpc):
    study = Study(rpc, SITES, added={"d1": 40}, register=False, ledger={"min_size": 5})
    key = bytes.fromhex(study.keys["a1"].public_key)
    for terms in (("a1", key, 11), ("b1", key, 10), ("a1", bytes(32), 10)):
        with pytest.raises(LedgerError, match="not in the plan"):
            study.write("a1", "register", *terms)
    with pytest.raises(LedgerError, match=r"under ledger\.min_size"):
        study.write("a1", "register", "a1", key, 4)
    with pytest.raises(LedgerError, match="not in the plan"):
        study["d1"].register()
    with pytest.raises(LedgerError, match="not registered"):
        study["a1"].post_update("all", 1, digest(), study.plan.study_id, 1)
    study["a1"].register()
    study["a1"].register()
    standings = [study.coordinator.standing(site) for site in ("a1", "b1", "d1", "nobody")]
    assert standings == ["registered", "invited", "unknown", "unknown"]


def test_adding_takes_most_hospitals_and_each_counts_once(rpc):
    study = Study(rpc, SITES, added={"d1": 0}, ledger={"min_size": 5})
    with pytest.raises(LedgerError, match="not registered"):
        study.coordinator.vote_add("d1")
    for site in ("a1", "a1", "a2"):
        study[site].vote_add("d1")
    assert study.coordinator.standing("d1") == "unknown"
    study["b1"].vote_add("d1")
    study["c1"].vote_add("d1")
    study["d1"].register()
    assert study.coordinator.standing("d1") == "registered"
    with pytest.raises(LedgerError, match="inference only"):
        study["d1"].post_update("all", 1, digest(), study.plan.study_id, 1)
    with pytest.raises(LedgerError, match="have a vote"):
        study["d1"].vote_revoke("a1")


@pytest.mark.parametrize("owner", ["b1", "coordinator"])
def test_an_address_cannot_be_used_twice(rpc, owner):
    study = Study(rpc, SITES, added={"d1": 40})
    _, *rest = seat_of(study.plan, study.plan.member("d1"))
    with pytest.raises(LedgerError, match="already uses that address"):
        study.write("a1", "voteAdd", (study.keys[owner].address, *rest))


def test_the_coordinator_cannot_seat_anyone_else(rpc):
    study = Study(rpc, SITES, added={"d1": 40}, register=False)
    with pytest.raises(LedgerError, match="not in the plan"):
        study.write("coordinator", "seat", [seat_of(study.plan, study.plan.member("d1"))], bytes(32))


def test_a_revoked_site_is_out_for_good(rpc):
    study = Study(rpc, SITES)
    root, revoked = study.plan.study_id, study["c1"]
    revoked.post_update("all", 1, digest(1), root, 1)
    study["a1"].vote_revoke("c1")
    study["a2"].vote_revoke("c1")
    assert study.coordinator.removed() == set()
    study["b1"].vote_revoke("c1")
    assert study.coordinator.removed("all") == {"c1"}
    for act in (
        revoked.register,
        lambda: revoked.post_update("all", 2, digest(2), root, 1),
        lambda: revoked.vote_revoke("a1"),
        lambda: study.coordinator.post_model("all", 1, digest(), root, ["c1"]),
    ):
        with pytest.raises(LedgerError, match="revoked"):
            act()


def test_a_vote_lapses_with_the_site_that_cast_it(rpc):
    study = Study(rpc, SITES)
    study["a1"].vote_revoke("c1")
    study["a1"].withdraw()
    study["b1"].vote_revoke("c1")
    assert study.coordinator.removed() == {"a1"}


def test_members_can_leave_after_the_study_closes(rpc):
    study = Study(rpc, SITES)
    study.coordinator.close()
    study["a2"].withdraw()
    study["a2"].withdraw()
    study["a1"].vote_revoke("c1")
    study["b1"].vote_revoke("c1")
    assert study.coordinator.removed() == {"a2", "c1"}


def test_a_site_verifies_the_code_and_terms(rpc, own_chain, monkeypatch):
    study = Study(rpc, SITES, register=False)
    study["a1"].verify()
    other = Study(rpc, SITES, register=False, keys=study.keys)
    with pytest.raises(IntegrityError, match="not created from this plan"):
        Ledger(study.plan, other.deployment, rpc, None).verify()

    stranger = Identity.generate()
    fund(rpc, stranger.address)
    with pytest.raises(LedgerError, match="Only the plan's coordinator"):
        deploy(study.plan, stranger, rpc)
    copy = Contract.create(Node(own_chain.start(None)), Terms(study.plan), stranger)
    with pytest.raises(IntegrityError, match="not created from this plan"):
        copy.verify()

    altered = Terms(study.plan).creation_code + b"\0"
    monkeypatch.setattr(Terms, "creation_code", altered)
    with pytest.raises(IntegrityError, match="not created from this plan"):
        study["a1"].verify()


def test_an_interrupted_deployment_of_many_sites_is_finished_not_doubled(rpc, monkeypatch):
    monkeypatch.setattr("contracts.terms.SEATS_PER_BATCH", 2)
    study = Study(rpc, SITES, register=False)
    plan, key = (
        study.plan.model_validate(study.plan.model_dump() | {"salt": digest()}),
        study.keys["coordinator"],
    )
    write = Contract.write

    def crash_after_one(*arguments):
        write(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Contract, "write", crash_after_one)
        with pytest.raises(KeyboardInterrupt):
            deploy(plan, key, rpc)
    sent = int(Node(rpc).ask("eth_getTransactionCount", key.address, "latest"), 16)
    deployment = deploy(plan, key, rpc)
    assert deploy(plan, key, rpc) == deployment
    assert int(Node(rpc).ask("eth_getTransactionCount", key.address, "latest"), 16) == sent + 1
    Ledger(plan, deployment, rpc, study.keys["c1"]).register()
