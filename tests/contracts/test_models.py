import pytest

from contracts import abi
from contracts.history import Version
from contracts.node import Node, NodeError
from fedward_core.errors import LedgerError
from tests.support.ledger import Study, digest

SITES = {"a1": 10, "b1": 20, "c1": 30}


def test_versions_give_lineage_and_attestations(rpc):
    study = Study(rpc, SITES)
    assert study.coordinator.latest("all") is None
    first = study.train(0, ["c1", "a1"])
    second = study.train(1, ["b1", "a1"], attest=["c1"])
    assert (
        study["a1"].latest("all")
        == study["a1"].model("all", 1)
        == Version("all", 1, second, first, ("a1", "b1"))
    )
    study["a1"].attest("all", 1, second)
    study.coordinator.prune("all", [0])
    study.coordinator.prune("all", [0])
    assert study["a1"].versions("all") == [
        Version("all", 0, first, study.plan.study_id, ("a1", "c1"), ("b1", "a1"), final=True, pruned=True),
        Version("all", 1, second, first, ("a1", "b1"), ("c1", "a1"), final=True),
    ]
    assert study["a1"].model("all", 2) is None
    assert study["a1"].updates("all", 1) == {"a1": digest("a1", 1), "b1": digest("b1", 1)}
    with pytest.raises(LedgerError, match="newest model"):
        study.coordinator.prune("all", [1])
    with pytest.raises(LedgerError, match="only the coordinator"):
        study["a1"].prune("all", [0])


def test_nothing_is_built_on_a_model_until_most_training_sites_attest_it(rpc):
    study = Study(rpc, SITES | {"d1": 40, "e1": 0, "f1": 0, "g1": 0})
    model = study.train(1, ["a1"], attest=["a1", "a1", "b1", "e1", "f1"])
    with pytest.raises(LedgerError, match="not final"):
        study.coordinator.post_model("all", 2, digest(), model, [])
    study["c1"].attest("all", 1, model)
    assert study.coordinator.model("all", 1).final


def test_a_coordinator_that_shows_another_model_is_caught(rpc):
    study = Study(rpc, SITES)
    model = study.train(1, ["a1"])
    with pytest.raises(LedgerError, match="did not record"):
        study["c1"].attest("all", 1, digest("false"))
    with pytest.raises(LedgerError, match="did not record"):
        study["c1"].post_update("all", 2, digest(), digest("false"), 1)
    with pytest.raises(LedgerError, match="different record"):
        study.coordinator.post_model("all", 1, digest("false"), study.plan.study_id, ["a1"])
    study["a1"].attest("all", 1, model)
    study["b1"].attest("all", 1, model)
    assert study["c1"].versions("all")[0].attested_by == ("a1", "b1")
    assert study["c1"].latest("all").final


def test_a_site_that_leaves_counts_neither_for_nor_against(rpc):
    study = Study(rpc, SITES | {"d1": 40, "e1": 50})
    model = study.train(1, ["a1"], attest=["a1", "b1"])
    study["a1"].withdraw()
    study["c1"].attest("all", 1, model)
    assert not study.coordinator.latest("all").final
    study["d1"].withdraw()
    assert study.coordinator.latest("all").final


def test_a_repeat_succeeds_and_a_different_record_is_refused(rpc):
    study = Study(rpc, SITES)
    root, model = study.plan.study_id, study.train(1, ["a1", "b1"], epsilon=0.5)
    trail = study.coordinator.head().marks[0].trail
    study["a1"].post_update("all", 1, digest("a1", 1), root, 0.5)
    study.coordinator.post_model("all", 1, model, root, ["b1", "a1"])
    assert study.coordinator.head().marks[0].trail == trail
    for record in ((digest(), root, 0.5), (digest("a1", 1), model, 0.5), (digest("a1", 1), root, 0.6)):
        with pytest.raises(LedgerError, match="different record"):
            study["a1"].post_update("all", 1, *record)
    with pytest.raises(LedgerError, match="different record"):
        study.coordinator.post_model("all", 1, model, root, ["a1"])


def test_an_update_from_an_earlier_round_is_refused(rpc):
    study = Study(rpc, SITES)
    root = study.plan.study_id
    study["c1"].post_update("all", 2, digest("early"), root, 1)
    model = study.train(1, ["a1"], attest=["a1", "b1"])
    with pytest.raises(LedgerError, match="posted before"):
        study["a1"].post_update("all", 2, digest("a1", 1), model, 1)
    with pytest.raises(LedgerError, match="already has a model"):
        study["b1"].post_update("all", 1, digest("late"), root, 1)
    study["b1"].post_update("all", 2, digest("fresh"), model, 1)
    for contributors in (["a1"], ["c1"], ["b1", "b1"]):
        with pytest.raises(LedgerError, match="each contributor"):
            study.coordinator.post_model("all", 2, digest(), model, contributors)


def test_a_record_of_another_study_is_refused(rpc):
    first = Study(rpc, SITES, register=False)
    second = Study(rpc, SITES, keys=first.keys)
    root = bytes.fromhex(first.plan.study_id)
    with pytest.raises(LedgerError, match="its parent is not"):
        second["a1"].post_update("all", 1, digest(), root.hex(), 1)
    where = second.deployment.consortium
    with pytest.raises(NodeError) as refused:
        Node(rpc).send(
            first.keys["a1"],
            where.chain_id,
            to=where.address,
            data=abi.encode_call("withdraw", root),
            gas=10**6,
        )
    assert abi.refusal_in(refused.value.output) == "OtherStudy"


def test_only_the_coordinator_posts_models_and_only_while_the_study_is_open(rpc):
    study = Study(rpc, SITES)
    with pytest.raises(LedgerError, match="only the coordinator"):
        study["a1"].post_model("all", 1, digest(), study.plan.study_id, [])
    study.coordinator.close()
    with pytest.raises(LedgerError, match="closed"):
        study.train(1, [])


def test_epsilon_rounds_up_and_never_falls(rpc):
    study = Study(rpc, SITES)
    study.train(1, ["a1"], epsilon=0.1)
    study["b1"].post_epsilon(1.0000001)
    study["b1"].post_epsilon(1.0000001)
    study["c1"].post_epsilon(None)
    assert study.coordinator.epsilons() == {"a1": 0.1, "b1": 1.000001}
    with pytest.raises(LedgerError, match="cannot fall"):
        study["b1"].post_epsilon(1)


@pytest.mark.parametrize(
    "record",
    [
        ("nowhere", 1, digest(), 1),
        ("all", -1, digest(), 1),
        ("all", 2**32, digest(), 1),
        ("all", 1, "abc", 1),
        ("all", 1, "0" * 64, 1),
        ("all", 1, digest(), float("nan")),
    ],
)
def test_impossible_values_are_refused_in_plain_words(embedded_rpc, record):
    study = Study(embedded_rpc, {"a1": 10})
    with pytest.raises(LedgerError):
        study["a1"].post_update(*record[:3], study.plan.study_id, record[3])
