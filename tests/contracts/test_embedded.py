import json
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from urllib.parse import urlsplit

import pytest
import requests
from hypothesis import given, settings
from hypothesis import strategies as st

from contracts import abi
from contracts.embedded import EmbeddedChain
from contracts.journal import CHAIN_ID, read_blocks
from contracts.ledger import Anchor
from contracts.node import Node, NodeError
from contracts.transaction import Transaction
from fedward_core.errors import IntegrityError, LedgerError
from fedward_core.identity import Identity
from tests.support.ledger import Study, digest


@contextmanager
def served(folder, port=0):
    command = [sys.executable, "-m", "contracts.embedded", folder, str(port)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().strip()
        finally:
            process.kill()


def test_sigkill_mid_stream_loses_and_doubles_nothing(tmp_path):
    halfway, anchors = threading.Event(), []

    def post():
        for epsilon in range(1, 31):
            study["a1"].post_epsilon(epsilon)
            anchors.append(study["a1"].head())
            if epsilon == 10:
                halfway.set()

    with ThreadPoolExecutor(1) as pool:
        with served(tmp_path) as rpc:
            study = Study(rpc, {"a1": 10})
            posting = pool.submit(post)
            assert halfway.wait(60)
        with served(tmp_path, urlsplit(rpc).port):
            posting.result()
            for anchor in anchors:
                study["a1"].require(anchor)
            spent = [event.values[1] for event in study.coordinator.contracts[0].events("Spent")]
    assert spent == [epsilon * 10**6 for epsilon in range(1, 31)]


def test_a_chain_without_a_port_is_reached_by_calls_from_any_thread(own_chain, monkeypatch):
    monkeypatch.setattr("socket.socket", None)
    study = Study(own_chain.start(None), {f"{letter}1": 10 for letter in "abcd"})

    def post(site):
        for round_ in range(5):
            study[site.name].post_update("all", round_, digest(site, round_), study.plan.study_id, 1)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(post, study.plan.members))
    assert len(study.coordinator.contracts[0].events("UpdatePosted")) == 20
    own_chain.stop()
    with pytest.raises(LedgerError, match="has stopped"):
        study.coordinator.removed()


def test_a_half_written_block_is_dropped(own_chain):
    rpc = own_chain.start()
    study, journal = Study(rpc, {"a1": 10}), own_chain.folder / "journal"
    anchor = study["a1"].head()
    own_chain.stop()
    journal.write_bytes(journal.read_bytes() + b"0x12 " + b"{" * 50_000)
    own_chain.start(urlsplit(rpc).port)
    assert study["a1"].head() == anchor
    study["a1"].post_epsilon(1)
    assert b"".join(block.line for block in read_blocks(own_chain.folder)) == journal.read_bytes()


def test_a_block_that_did_not_reach_the_disk_is_not_acknowledged(own_chain, monkeypatch):
    study = Study(own_chain.start(), {"a1": 10})

    def fail(_):
        raise OSError("No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr("contracts.journal.os.fsync", fail)
        with pytest.raises(LedgerError, match="No space"):
            study["a1"].post_epsilon(2)
    study["a1"].post_epsilon(1)
    assert list(read_blocks(own_chain.folder))[-1].hash == study["a1"].head().marks[0].hash


def test_a_site_notices_a_chain_that_was_cut_or_rewritten(own_chain):
    rpc = own_chain.start()
    study, journal = Study(rpc, {"a1": 10}), own_chain.folder / "journal"
    earlier = journal.read_bytes()
    study["a1"].post_epsilon(1)
    anchor = Anchor.model_validate_json(study["a1"].head().model_dump_json())
    own_chain.stop()
    journal.write_bytes(earlier)
    own_chain.start(urlsplit(rpc).port)
    with pytest.raises(IntegrityError, match="cut off"):
        study["a1"].require(anchor)
    study["a1"].post_epsilon(2)
    with pytest.raises(IntegrityError, match="rewritten"):
        study["a1"].require(anchor)


def test_an_altered_journal_is_not_served(own_chain):
    Study(own_chain.start(), {"a1": 10})
    own_chain.stop()
    journal = own_chain.folder / "journal"
    journal.write_bytes(journal.read_bytes().replace(b'"gas_used":', b'"gas_used":1'))
    with pytest.raises(IntegrityError, match="altered"):
        own_chain.start()


def test_one_folder_is_served_once_and_a_taken_port_is_named(own_chain, tmp_path):
    port = urlsplit(own_chain.start()).port
    with pytest.raises(LedgerError, match="served already"):
        EmbeddedChain(own_chain.folder).start()
    with pytest.raises(LedgerError, match=f"port {port}"):
        EmbeddedChain(tmp_path / "other").start(port)


@pytest.mark.parametrize("method", ["evm_revert", "evm_mine", "anvil_setStorageAt", "eth_sendTransaction"])
def test_no_method_rewrites_the_chain_or_signs_for_a_caller(embedded_rpc, method):
    with pytest.raises(NodeError, match="no such method"):
        Node(embedded_rpc).ask(method)


def test_a_call_changes_nothing_and_a_transaction_counts_once_on_one_chain(embedded_rpc):
    study, node = Study(embedded_rpc, {"a1": 10}), Node(embedded_rpc)
    key, address = study.keys["a1"], study.deployment.consortium.address
    data = abi.encode_call("withdraw", bytes.fromhex(study.plan.study_id))
    node.call(address, data, key.address)
    assert study.coordinator.removed() == set()
    sent = node.send(key, CHAIN_ID, to=address, data=data, gas=10**6)
    for raw, reason in ((sent.raw, "nonce"), (replace(sent, nonce=2).signed(key, 1).raw, "another chain")):
        with pytest.raises(NodeError, match=reason):
            node.ask("eth_sendRawTransaction", abi.to_hex(raw))


@pytest.mark.parametrize(
    ("body", "headers", "status"),
    [
        ("{", {}, 400),
        ("[" * 100_000, {}, 400),
        (json.dumps([{}] * 1001), {}, 400),
        ("{}", {"Content-Type": "text/plain"}, 415),
        ("", {"Content-Length": str(10**9)}, 413),
        ("7", {}, 200),
        ('{"method": "eth_call", "params": [1]}', {}, 200),
        ('{"method": "eth_sendRawTransaction", "params": ["0x02"]}', {}, 200),
    ],
    ids=range(8),
)
def test_a_malformed_request_is_refused_and_the_chain_goes_on(served_rpc, body, headers, status):
    with requests.Session() as session:
        session.trust_env = False
        request = requests.Request("POST", served_rpc, data=body).prepare()
        request.headers.update({"Content-Type": "application/json"} | headers)
        reply = session.send(request, timeout=30)
    assert reply.status_code == status
    assert status != 200 or "error" in reply.json()
    assert Node(served_rpc).ask("eth_chainId") == hex(CHAIN_ID)


@settings(derandomize=True, database=None, deadline=None, max_examples=25)
@given(
    numbers=st.tuples(*[st.integers(0, 2**63)] * 4),
    to=st.just(b"") | st.binary(min_size=20, max_size=20),
    data=st.binary(max_size=300),
    chain_id=st.integers(1, 2**53),
)
def test_transactions_are_signed_as_eth_account_signs_them(numbers, to, data, chain_id):
    from eth_account import Account

    key, (nonce, price, gas, value) = Identity(bytes.fromhex(digest()), bytes(32)), numbers
    ours = Transaction(nonce, price, gas, to, value, data).signed(key, chain_id)
    fields = {"nonce": nonce, "gasPrice": price, "gas": gas, "to": to, "value": value, "data": data}
    assert (
        ours.raw == Account.sign_transaction(fields | {"chainId": chain_id}, key.signing_key).raw_transaction
    )
    assert Transaction.from_rpc(ours.to_rpc()) == Transaction.decode(ours.raw) == ours
    assert (ours.sender, ours.chain_id) == (key.address, chain_id)
