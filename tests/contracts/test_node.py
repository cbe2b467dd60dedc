import json
import subprocess
import sys
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest

from contracts.audit import audit
from contracts.ledger import Ledger
from contracts.node import Node, NodeError
from fedward_core.errors import LedgerError, UnreachableError
from tests.support.ledger import Study, anvil, digest

SITES = {"a1": 10, "b1": 20}
POSTER = """
import hashlib, sys
from pathlib import Path
from contracts.ledger import Deployment, Ledger
from fedward_core.identity import Identity
from fedward_core.plan import Plan
folder, rpc = Path(sys.argv[1]), sys.argv[2]
plan = Plan.load(folder / "plan.json")
ledger = Ledger(plan, Deployment.load(folder / "ledger.json"), rpc, Identity.load(folder / "key"))
print(ledger.standing("a1"), flush=True)
for round in range(8, 16):
    ledger.post_update("all", round, hashlib.sha256(repr((round,)).encode()).hexdigest(), plan.study_id, 1)
"""


class Status(Exception):
    """Has the relay answer with this HTTP status."""


@contextmanager
def relay(rpc, meddle):
    """A node in front of `rpc`. `meddle(request, forward)` gives each result, or raises to drop the reply."""

    def reply(request):
        try:
            result = meddle(request, lambda: Node(rpc).ask(request["method"], *request["params"]))
        except LedgerError as error:
            data = error.output and "0x" + error.output.hex()
            return {"id": request["id"], "error": {"message": str(error), "data": data}}
        return {"id": request["id"], "result": result}

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            try:
                replies = list(map(reply, json.loads(self.rfile.read(int(self.headers["Content-Length"])))))
            except ConnectionError:
                return
            except Status as status:
                self.send_response_only(*status.args)
                self.end_headers()
                return
            self.send_response_only(200)
            self.end_headers()
            self.wfile.write(json.dumps(replies[::-1]).encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def posted(study):
    return sorted(event.values[1] for event in study.coordinator.contracts[0].events("UpdatePosted"))


@pytest.mark.parametrize("lost", ["request", "reply", "pooled transaction"])
def test_a_lost_message_neither_loses_nor_doubles_a_record(rpc, lost):
    seen = set()

    def lose_each_once(request, forward):
        if request["method"] != "eth_sendRawTransaction" or request["params"][0] in seen:
            return forward()
        seen.add(request["params"][0])
        if lost == "pooled transaction":
            return "0x" + digest()
        if lost == "reply":
            forward()
        raise ConnectionError

    with relay(rpc, lose_each_once) as url:
        study = Study(url, SITES)
        study.train(1, ["a1"])
        assert posted(study) == [1]
    assert len(seen) == 6
    assert Node(rpc).ask("eth_getTransactionCount", study.keys["coordinator"].address, "latest") == "0x3"


@pytest.mark.parametrize("chain", ["embedded", "anvil"])
def test_threads_and_processes_can_share_a_key(chain, request, own_chain, tmp_path):
    rpc = own_chain.start() if chain == "embedded" else request.getfixturevalue("anvil_rpc")
    study = Study(rpc, SITES)
    study.plan.save(tmp_path / "plan.json")
    study.deployment.save(tmp_path / "ledger.json")
    study.keys["a1"].save(tmp_path / "key")
    site = study["a1"]

    def post(round_):
        site.post_update("all", round_, digest(round_), study.plan.study_id, 1)

    with subprocess.Popen([sys.executable, "-c", POSTER, tmp_path, rpc], stdout=subprocess.PIPE) as other:
        other.stdout.readline()
        with ThreadPoolExecutor(6) as pool:
            list(pool.map(post, [*range(12), *range(4)]))
    assert other.returncode == 0
    assert posted(study) == list(range(16))


def test_a_node_with_authority_headers_and_a_capped_log_range_works(rpc, tmp_path, monkeypatch):
    def like_besu(request, forward):
        if request["method"] == "eth_getLogs":
            query = request["params"][0]
            assert int(query["toBlock"], 16) - int(query["fromBlock"], 16) < 5
        if request["method"] == "eth_getBlockByNumber":
            return forward() | {"extraData": "0x" + "ab" * 600}
        return forward()

    monkeypatch.setattr("contracts.node.LOG_WINDOW", 5)
    with relay(rpc, like_besu) as url:
        url = url.replace("127.0.0.1", "localhost")  # So that it goes through web3, as any remote node does.
        study = Study(url, SITES, kind="ensemble", ledger={"keep_versions": 2})
        study["a1"].verify()
        study.finish(tmp_path)
        assert audit(tmp_path, rpc=url, anchors=[study["a1"].head()]).faults == ()


@pytest.mark.parametrize("hidden", ["eth_getTransactionReceipt", "eth_getTransactionByHash"])
def test_a_write_waits_while_geth_is_indexing_and_is_mined_once(embedded_rpc, hidden):
    study, calls = Study(embedded_rpc, SITES), Counter()

    def indexing(request, forward):
        calls[method := request["method"]] += 1
        if method in (hidden, "eth_getTransactionReceipt") and calls["eth_getTransactionReceipt"] <= 4:
            raise NodeError("transaction indexing is in progress")
        return forward()

    with relay(embedded_rpc, indexing) as url:
        Ledger(study.plan, study.deployment, url, study.keys["a1"]).post_epsilon(1)
    assert (calls["eth_getTransactionReceipt"], calls["eth_gasPrice"]) == (5, 1)
    assert len(study.coordinator.contracts[0].events("Spent")) == 1


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
@pytest.mark.parametrize(
    ("status", "remedy"), [(401, "password"), (403, "host-allowlist"), (404, "JSON-RPC")]
)
def test_an_http_refusal_is_named_at_once_and_a_busy_node_is_asked_again(embedded_rpc, host, status, remedy):
    statuses = [status, 429, 503]

    def refuse(*_):
        raise Status(statuses.pop())

    with relay(embedded_rpc, refuse) as url, pytest.raises(LedgerError, match=f"HTTP {status}.*{remedy}"):
        Node(url.replace("127.0.0.1", host)).ask("eth_chainId")


def test_a_node_that_charges_for_gas_mines_slowly_and_restarts_works(tmp_path):
    options = "--block-time", "0.1", "--state", tmp_path / "state.json"
    with ThreadPoolExecutor(4) as pool:
        with anvil(*options) as rpc:
            study = Study(rpc, SITES)
            site, root = study["a1"], study.plan.study_id
            list(pool.map(lambda round_: site.post_update("all", round_, digest(round_), root, 1), range(4)))
            anchor = site.head()
        posting = pool.submit(site.post_update, "all", 4, digest(4), root, 1)
        with anvil(*options, port=urlsplit(rpc).port):
            posting.result()
            site.require(anchor)
            assert posted(study) == list(range(5))
            Node(rpc).ask("anvil_setBalance", study.keys["b1"].address, "0x0")
            with pytest.raises(LedgerError, match=r"(?i)insufficient funds"):
                study["b1"].withdraw()


def test_an_absent_node_is_given_up_on_without_showing_its_token(own_chain, monkeypatch):
    study = Study(own_chain.start(), SITES, register=False)
    own_chain.stop()
    monkeypatch.setattr("contracts.node.REACH_SECONDS", 0.2)
    url = study.rpc.replace("//", "//user:secret@") + "/secret"
    with pytest.raises(UnreachableError, match="did not answer") as failure:
        Ledger(study.plan, study.deployment, url, None).removed()
    assert "secret" not in str(failure.value)


def test_the_wrong_chain_is_named(embedded_rpc, own_chain):
    study = Study(embedded_rpc, SITES, register=False)
    misled = Ledger(study.plan, study.deployment, own_chain.start(), study.keys["a1"])
    with pytest.raises(LedgerError, match="has no study"):
        misled.removed()
    with pytest.raises(LedgerError, match="no contract"):
        misled.register()


def test_a_write_to_a_chain_without_the_contract_is_not_taken_for_recorded(rpc):
    study = Study(rpc, SITES, register=False)
    nowhere = study.deployment.consortium.model_copy(update={"address": "0x" + digest()[:40]})
    deployment = study.deployment.model_copy(update={"consortium": nowhere})
    with pytest.raises(LedgerError, match="no contract"):
        Ledger(study.plan, deployment, rpc, study.keys["a1"]).register()
