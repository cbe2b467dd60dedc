import numpy as np

from contracts.node import Node
from contracts.own_records import OwnRecords, own_records
from tests.support.ledger import Study, digest

SITES = {"a1": 10, "b1": 20, "c1": 30}


def test_a_site_reads_what_it_signed_in_every_study(rpc):
    first = Study(rpc, SITES)
    second = Study(rpc, SITES, keys=first.keys, register=False)
    first.train(1, ["a1", "b1"], epsilon=0.5)
    anchor = first["a1"].head()
    first["a1"].post_counts(np.ones((1, 1), int), 0.75)
    first["b1"].vote_revoke("a1")
    first["c1"].vote_revoke("a1")
    second["a1"].withdraw()
    signed = OwnRecords(registered=True, updates={1: digest("a1", 1)}, counts_posted=True, epsilon=0.75)
    assert first["a1"].own_records() == signed
    assert first["a1"].own_records(after=anchor) == OwnRecords(counts_posted=True, epsilon=0.75)
    assert own_records(rpc, first.keys["a1"].address) == {
        first.plan.study_id: signed,
        second.plan.study_id: OwnRecords(withdrawn=True),
    }


def test_a_node_cannot_pass_off_another_sites_records_as_ones_own(embedded_rpc, monkeypatch):
    study, logs = Study(embedded_rpc, SITES), Node.logs
    study["b1"].post_epsilon(None)
    study["b1"].withdraw()
    assert study["b1"].own_records() == OwnRecords(registered=True, withdrawn=True, epsilon=float("inf"))
    monkeypatch.setattr(
        Node, "logs", lambda node, address, first, topics: logs(node, address, first, topics[:1])
    )
    assert study["a1"].own_records() == OwnRecords(registered=True)
