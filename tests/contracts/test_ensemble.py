import numpy as np
import pytest

from contracts.history import AgreedWeights, pack_counts
from contracts.ledger import Ledger
from contracts.node import Node
from contracts.records import records_at
from fedward_core.errors import LedgerError, UnreachableError
from tests.support.ledger import Study, digest

SITES = {"a1": 10, "a2": 10, "a3": 10, "b1": 20, "c1": 30}
MODELS = tuple(digest(group) for group in "abc")
COUNTS = np.array([[1, -2], [2**62, -(2**63)], [0, 7]])


@pytest.fixture
def study(rpc):
    study = Study(rpc, SITES | {"d1": 0}, kind="ensemble")
    for site in ("a1", "a2", "b1", "c1"):
        study[site].publish_model(site[0], digest(site[0]))
    study["a1"].post_counts(COUNTS, 1)
    return study


def test_a_model_is_published_by_most_of_its_own_group(rpc):
    study = Study(rpc, SITES | {"a4": 0}, kind="ensemble")
    with pytest.raises(LedgerError, match="not in that group"):
        study["b1"].publish_model("a", MODELS[0])
    study["a3"].publish_model("a", digest("false"))
    for site in ("a1", "a1", "a4"):
        study[site].publish_model("a", MODELS[0])
    assert study["b1"].published_model("a") is None
    with pytest.raises(LedgerError, match="different record"):
        study["a3"].publish_model("a", MODELS[0])
    study["a2"].publish_model("a", MODELS[0])
    assert study["b1"].published_model("a") == MODELS[0]


def test_counts_are_posted_once_and_come_back_exactly(study):
    study["a1"].post_counts(COUNTS, 1)
    with pytest.raises(LedgerError, match="different record"):
        study["a1"].post_counts(COUNTS + 1, 1)
    with pytest.raises(LedgerError, match="table of integers"):
        study["a2"].post_counts(COUNTS / 2, 1)
    largest = np.random.default_rng(0).integers(-(2**40), 2**40, (301, 40))
    study["b1"].post_counts(largest, 1)
    study.write("a3", "postCounts", b"no table", 1)
    found = study["c1"].counts()
    assert {site: counts.tolist() for site, counts in found.items()} == {
        "a1": COUNTS.tolist(),
        "b1": largest.tolist(),
    }


def test_weights_need_most_hospitals_however_many_sites_each_has(study):
    false, true = (1.0, 0.0, 0.0), (1 / 3, 1 / 3, 1 / 3)
    for site in ("a1", "a2", "a3", "d1"):
        study[site].attest_weights(false, MODELS, ["a1"])
    with pytest.raises(LedgerError, match="different record"):
        study["a2"].attest_weights(true, MODELS, ["a1"])
    study["b1"].attest_weights(true, MODELS, ["a1"])
    assert study.coordinator.final_weights() is None
    for site in ("c1", "c1", "b1"):
        study[site].attest_weights(true, MODELS, ["a1"])
    assert study.coordinator.final_weights() == AgreedWeights(true, MODELS, ("a1",))


def test_weights_must_rest_on_final_models_and_posted_counts(study):
    for weights, models, sites, reason in (
        ((1, 0), MODELS, ["a1"], "one weight"),
        ((1, 0, 0), MODELS[::-1], ["a1"], "final model"),
        ((1, 0, 0), MODELS, ["b1"], "posted its counts"),
        ((1, 0, 0), MODELS, ["a1", "a1"], "named once"),
    ):
        with pytest.raises(LedgerError, match=reason):
            study["a1"].attest_weights(weights, models, sites)


def test_a_hospital_keeps_its_training_on_its_own_chain(rpc, own_chain, monkeypatch):
    study = Study(rpc, SITES, kind="ensemble", ledger={"hospital_rpc": {"a": own_chain.start()}})
    study["a1"].verify()
    model = study.train(1, ["a1", "a2"], "a", attest=["a1", "a2"])
    for site in ("a1", "a2"):
        study[site].publish_model("a", model)
    shared = {event.name for event in study.coordinator.contracts[0].events()}
    assert shared == {"Recorded", "Invited", "Registered", "Vouched", "Published"}
    assert study["a3"].latest("a").final
    assert [mark.hospital for mark in study["a3"].head().marks] == [None, "a"]

    own_chain.stop()
    monkeypatch.setattr("contracts.node.REACH_SECONDS", 0.2)
    study["b1"].verify()
    study["b1"].require(study["b1"].head())
    assert Ledger(study.plan, study.deployment, rpc, None).published_model("a") == model
    with pytest.raises(UnreachableError):
        study["a1"].latest("a")


def test_the_consortiums_membership_holds_on_a_hospitals_chain(rpc, own_chain):
    ledger = {"hospital_rpc": {"a": own_chain.start()}}
    study = Study(
        rpc, {"a1": 10, "a2": 10, "b1": 20, "c1": 30}, added={"a3": 9}, kind="ensemble", ledger=ledger
    )
    root = study.plan.study_id
    study["a2"].post_update("a", 1, digest(), root, 1)
    for site in ("b1", "c1"):
        study[site].vote_revoke("a2")
    with pytest.raises(LedgerError, match="revoked"):
        study.coordinator.post_model("a", 1, digest(), root, ["a2"])
    with pytest.raises(LedgerError, match="revoked"):
        study["a2"].post_update("a", 2, digest(2), root, 1)
    study.train(1, ["a1"], "a", attest=["a1"])
    assert study["a1"].latest("a").final
    for site in ("a1", "b1"):
        study[site].vote_add("a3")
    study["a3"].register()
    study.train(2, ["a3"], "a")


def test_a_site_that_leaves_no_longer_vouches(rpc):
    study = Study(rpc, SITES, kind="ensemble")
    study["a1"].publish_model("a", MODELS[0])
    study["a1"].withdraw()
    study["a2"].publish_model("a", MODELS[0])
    assert study["b1"].published_model("a") is None
    study["a3"].withdraw()
    study["a2"].publish_model("a", MODELS[0])
    assert study["b1"].published_model("a") == MODELS[0]


def test_long_counts_go_in_parts_that_geth_accepts_and_count_only_when_whole(rpc):
    study, counts = Study(rpc, {"a1": 10, "b1": 10}), np.arange(-1, -301 * 133 - 1, -1).reshape(301, 133)
    study.write("b1", "postCountsPart", 0, pack_counts(COUNTS))
    for _ in range(2):
        study["a1"].post_counts(counts, 1)
    assert study["a1"].counts().keys() == {"a1"}
    assert np.array_equal(study["a1"].counts()["a1"], counts)
    assert max(len(each.raw) // 2 for each in records_at(Node(rpc), study.deployment.consortium)) < 128 * 1024
    for site, number in (("a1", 0), ("a1", 2), ("b1", 2)):
        with pytest.raises(LedgerError, match="different record"):
            study.write(site, "postCountsPart", number, b"other")
