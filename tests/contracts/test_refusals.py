"""Finality by hospitals, refused versions, and what both mean for rewards and the audit."""

import pytest

from contracts.audit import audit
from contracts.evidence import export
from contracts.history import History
from fedward_core.errors import LedgerError
from fedward_core.store import Store
from tests.support.ledger import Study, digest

SITES = {"a1": 10, "b1": 20, "c1": 30}


def refuse(study, round_, *sites, group="all"):
    for site in sites:
        study[site].refuse(group, round_, study.coordinator.model(group, round_).digest)


def test_a_hospital_with_most_sites_cannot_make_a_joint_model_final_or_published(rpc):
    study = Study(rpc, SITES | {"a2": 10, "a3": 10})
    model = study.train(1, ["a1"], attest=["a1", "a2", "a3"])
    for site in ("a1", "a2", "a3"):
        study[site].publish_model("all", model)
    assert not study.coordinator.latest("all").final
    assert study.coordinator.published_model("all") is None
    study["a1"].withdraw()
    study["b1"].attest("all", 1, model)
    study["b1"].publish_model("all", model)
    assert study.coordinator.latest("all").final
    assert study.coordinator.published_model("all") == model


def test_a_hospital_with_most_sites_cannot_refuse_alone(embedded_rpc):
    study = Study(embedded_rpc, SITES | {"a2": 10, "a3": 10})
    model = study.train(1, ["a1"])
    refuse(study, 1, "a1", "a2", "a3")
    study["b1"].attest("all", 1, model)
    study["c1"].attest("all", 1, model)
    assert study.coordinator.latest("all").final
    study["a1"].post_update("all", 2, digest(), model, 1)
    assert study.coordinator.versions("all")[0].attested_by == ("b1", "c1")


def test_in_an_ensemble_most_of_a_hospitals_sites_decide(embedded_rpc):
    study = Study(embedded_rpc, {"a1": 10, "a2": 10, "a3": 10, "b1": 10}, kind="ensemble")
    study.train(1, ["a1"], "a", attest=["a1"])
    refuse(study, 1, "a2", group="a")
    assert not study.coordinator.latest("a").final
    refuse(study, 1, "a3", group="a")
    assert study.coordinator.latest("a") is None


def test_the_study_goes_on_from_the_parent_of_a_refused_version(rpc):
    study = Study(rpc, SITES)
    good = study.train(1, ["a1"], attest=["a1", "b1"])
    bad = study.train(2, ["a1"])
    study["a1"].post_update("all", 3, digest("on bad"), bad, 1)
    refuse(study, 2, "b1", "b1")
    assert study.coordinator.latest("all").digest == bad
    refuse(study, 2, "c1")
    assert study.coordinator.latest("all").digest == good
    refused = study.coordinator.model("all", 2)
    assert (refused.refused, refused.final, refused.contributors) == (True, False, ("a1",))
    assert study.coordinator.versions("all")[1].refused_by == ("b1", "c1")
    for act, reason in (
        (lambda: study["a1"].post_update("all", 4, digest(), bad, 1), "refused that version"),
        (lambda: study.coordinator.post_model("all", 3, digest(), bad, ["a1"]), "refused that version"),
        (lambda: study.coordinator.post_model("all", 3, digest(), good, ["a1"]), "each contributor"),
        (lambda: study.coordinator.post_model("all", 2, digest(), good, ["a1"]), "different record"),
        (lambda: study["b1"].post_update("all", 2, digest(), good, 1), "already has a model"),
    ):
        with pytest.raises(LedgerError, match=reason):
            act()
    study["c1"].post_update("all", 4, digest("skipped"), good, 1)
    study.train(5, ["b1", "c1"], attest=["b1", "c1"], epsilon=2)
    assert [(each.round, each.parent, each.final) for each in study["a1"].versions("all")[1:]] == [
        (2, good, False),
        (5, good, True),
    ]


def test_a_site_gives_one_verdict_and_only_on_an_open_version(embedded_rpc):
    study = Study(embedded_rpc, SITES | {"d1": 40, "e1": 0})
    model = study.train(1, ["a1"], attest=["a1"])
    refuse(study, 1, "b1")
    for act, reason in (
        (lambda: refuse(study, 1, "a1"), "both attest and refuse"),
        (lambda: study["b1"].attest("all", 1, model), "both attest and refuse"),
        (lambda: study["b1"].post_update("all", 2, digest(), model, 1), "both attest and refuse"),
        (lambda: refuse(study, 1, "e1"), "inference only"),
        (lambda: study["c1"].refuse("all", 1, digest()), "another one"),
        (lambda: study["c1"].refuse("all", 2, model), "no model"),
        (lambda: study.coordinator.refuse("all", 1, model), "not registered"),
    ):
        with pytest.raises(LedgerError, match=reason):
            act()
    refuse(study, 1, "c1")  # Two of four put a majority out of reach.
    with pytest.raises(LedgerError, match="refused that version"):
        study["d1"].attest("all", 1, model)
    refuse(study, 1, "d1")
    study.train(2, ["a1"], attest=["a1", "b1", "c1"])
    with pytest.raises(LedgerError, match="already made that version final"):
        refuse(study, 2, "d1")


def test_a_refusal_lapses_with_its_site_and_a_departure_can_decide(embedded_rpc):
    study = Study(embedded_rpc, SITES | {"d1": 40})
    study.train(1, ["a1"])
    refuse(study, 1, "a1")
    study["a1"].withdraw()
    refuse(study, 1, "b1")
    assert not study.coordinator.model("all", 1).refused
    study["c1"].withdraw()
    assert study.coordinator.model("all", 1).refused


def test_the_contract_holds_the_coordinator_to_the_plans_fewest_contributors(rpc):
    training = {"learning_rate": 0.1, "min_hospitals": 2, "min_sites": 3}
    study = Study(rpc, {"a1": 10, "a2": 10, "a3": 10, "b1": 10}, training=training)
    for sites in ([], ["a1", "b1"], ["a1", "a2", "a3"]):
        with pytest.raises(LedgerError, match="fewer sites or hospitals"):
            study.train(1, sites)
    study.train(1, ["a1", "a2", "b1"])


def test_only_final_versions_earn_and_none_becomes_final_after_closing(rpc):
    study = Study(rpc, SITES, ledger={"reward_pool": 100})
    study.train(1, ["a1"], attest=["a1", "b1"])
    study.train(2, ["b1"])
    refuse(study, 2, "a1", "c1")
    last = study.train(3, ["c1"], attest=["c1"])
    study.coordinator.close()
    with pytest.raises(LedgerError, match="closed"):
        study["a1"].attest("all", 3, last)
    study["a1"].withdraw()
    study["b1"].withdraw()
    assert not study.coordinator.latest("all").final
    assert [study.coordinator.reward(site) for site in SITES] == [100, 0, 0]


def test_pruning_and_the_audit_know_a_refused_version(embedded_rpc, tmp_path):
    study, store = Study(embedded_rpc, SITES), Store(tmp_path / "store")
    study.train(1, ["a1"], model=store.put(b"good"), attest=["a1", "b1"])
    study.train(2, ["a1"])
    with pytest.raises(LedgerError, match="newest final"):
        study.coordinator.prune("all", [1])
    refuse(study, 2, "b1", "c1")
    study.coordinator.prune("all", [2])
    study.save(tmp_path, status="failed", rounds_completed=1, spent=0.3)
    result = audit(tmp_path)
    assert result.faults == ()
    assert "1 are final and 1 refused" in "".join(result.proved)
    assert History.load(tmp_path).latest_final("all").round == 1
    for site in ("a1", "b1"):
        study[site].publish_model("all", digest("all", 2))
    export(tmp_path, study.coordinator)
    assert "not one of its final versions" in "".join(audit(tmp_path).faults)


def test_a_study_on_the_first_contract_goes_on_but_cannot_refuse(rpc, tmp_path):
    study = Study(rpc, SITES, kind="ensemble", ledger={"keep_versions": 2}, contract=1)
    study["a1"].verify()
    study.finish(tmp_path)
    assert audit(tmp_path).faults == ()
    latest = study["a1"].latest("b")
    assert latest == study["a1"].model("b", 2)
    assert (latest.contributors, latest.final, study["a1"].model("b", 3)) == (("b1",), True, None)
    with pytest.raises(LedgerError, match="has no refusals"):
        refuse(study, 2, "b1", group="b")


def test_the_audit_names_a_model_without_contributors_on_the_first_contract(embedded_rpc, tmp_path):
    study = Study(embedded_rpc, SITES, ledger={"reward_pool": 100}, contract=1)
    study.train(1, [], model=Store(tmp_path / "store").put(b"model"), attest=["a1", "b1"])
    study.save(tmp_path, status="failed", rounds_completed=1, spent=0)
    (fault,) = audit(tmp_path).faults
    assert "too few contributors" in fault
