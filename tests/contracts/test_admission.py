import pytest

from contracts import abi, admission, embedded
from contracts.embedded import EmbeddedChain
from contracts.journal import CHAIN_ID, FILE
from contracts.node import Node, NodeError
from contracts.terms import Terms
from fedward_core.errors import LedgerError
from fedward_core.identity import Identity
from tests.support.ledger import Study

SITES = {"a1": 10, "b1": 20}
ANSWERS_ONE_WORD = bytes.fromhex("6360205ff35f526004601cf3")
"""Creates a contract that answers every call with 32 bytes."""


def create(rpc, key, code=ANSWERS_ONE_WORD):
    return Node(rpc).send(key, CHAIN_ID, to="", data=code, gas=6 * 10**6).contract


def test_only_the_coordinator_creates_contracts_also_after_a_restart(own_chain):
    study = Study(own_chain.start(None), SITES)
    study["b1"].withdraw()
    before = (own_chain.folder / FILE).read_bytes()
    own_chain.stop()
    rpc = own_chain.start(None)
    for key in (study.keys["a1"], study.keys["b1"], Identity.generate()):
        with pytest.raises(NodeError, match="only the coordinator may create"):
            create(rpc, key, Terms(study.plan).creation_code)
        with pytest.raises(NodeError, match="no contract"):
            Node(rpc).send(key, CHAIN_ID, to=key.address, data=b"junk", gas=10**6)
    assert (own_chain.folder / FILE).read_bytes() == before
    create(rpc, study.keys["coordinator"])


def test_a_named_coordinator_is_the_only_creator_and_earlier_strangers_contracts_do_not_run(own_chain):
    coordinator, stranger = Identity.generate(), Identity.generate()
    rpc = own_chain.start(None)
    address = create(rpc, stranger)
    assert len(Node(rpc).call(address, b"")) == 32
    own_chain.stop()
    for folder in (own_chain.folder, own_chain.folder / "empty"):
        chain = EmbeddedChain(folder, coordinator.address)
        rpc = chain.start(None)
        with pytest.raises(NodeError, match="only the coordinator may create"):
            create(rpc, stranger)
        with pytest.raises(NodeError, match="no contract"):
            Node(rpc).send(stranger, CHAIN_ID, to=address, data=b"", gas=10**6)
        assert Node(rpc).call(address, b"") == b""
        chain.stop()


@pytest.mark.parametrize("contract", [1, 2])
def test_a_site_cannot_fill_the_disk_and_the_others_go_on(own_chain, monkeypatch, contract):
    monkeypatch.setattr("contracts.admission.FIRST_ALLOWANCE", 50_000)
    study = Study(own_chain.start(None), SITES, contract=contract)
    address, root = study.deployment.consortium.address, bytes.fromhex(study.plan.study_id)

    def post_padded(rpc, epsilon):
        data = abi.encode_call("postEpsilon", root, epsilon) + bytes(30_000)
        Node(rpc).send(study.keys["a1"], CHAIN_ID, to=address, data=data, gas=10**6)

    post_padded(study.rpc, 1)
    own_chain.stop()
    study.rpc = own_chain.start(None)
    with pytest.raises(NodeError, match="has filled"):
        post_padded(study.rpc, 2)
    study["b1"].post_epsilon(1)


def test_the_allowance_grows_faster_than_honest_records(embedded_rpc, monkeypatch):
    monkeypatch.setattr("contracts.admission.FIRST_ALLOWANCE", 0)
    monkeypatch.setattr("contracts.admission.ALLOWANCE_PER_RECORD", admission.ALLOWANCE_PER_RECORD // 3)
    study = Study(embedded_rpc, SITES)
    for round_ in range(10):
        study.train(round_, list(SITES), attest=SITES)
    assert study.coordinator.model("all", 9).final


def test_a_batch_cannot_make_the_chain_build_an_endless_reply(own_chain, monkeypatch):
    rpc = own_chain.start() + "/"
    monkeypatch.setattr(embedded, "MAX_REPLY_BYTES", 1000)
    assert len(Node(rpc).ask_all([("eth_chainId", [])] * 2)) == 2
    with pytest.raises(LedgerError, match="HTTP 413"):
        Node(rpc).ask_all([("eth_chainId", [])] * 100)
