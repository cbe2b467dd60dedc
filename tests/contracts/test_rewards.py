import json
import random
from pathlib import Path
from types import SimpleNamespace

import pytest

from contracts import abi
from contracts.node import Node
from fedward_core.errors import LedgerError
from fedward_core.identity import Identity
from tests.support.ledger import Study, digest, fund, require_solc

DAY = 86_400


@pytest.fixture
def wait(rpc, monkeypatch):
    later = 0

    def advance(days):
        nonlocal later
        if Node(rpc).ask("eth_chainId") == hex(31337):
            Node(rpc).ask_all([("evm_increaseTime", [days * DAY]), ("evm_mine", [])])
        else:
            latest = int(Node(rpc).ask("eth_getBlockByNumber", "latest", False)["timestamp"], 16)
            later = max(later, latest) + days * DAY
            monkeypatch.setattr("contracts.chain.time", SimpleNamespace(time=lambda: later))

    return advance


@pytest.mark.parametrize("seed", range(8))
def test_shares_follow_size_and_rounds_and_the_pool_is_paid_out_exactly_once(rpc, seed):
    chance = random.Random(seed)
    sizes = {f"{letter}1": chance.choice([1, 7, 1000, 10**9]) for letter in "abcd"[: chance.randint(1, 4)]}
    pool = chance.choice([1, 10, 10**18 + 1, 2**96 - 1])
    study, points = Study(rpc, sizes, ledger={"reward_pool": pool}), dict.fromkeys(sizes, 0)
    for round_ in range(seed % 4):
        sites = chance.sample(list(sizes), chance.randint(1, len(sizes)))
        study.train(round_, sites, attest=sizes)
        points |= {site: points[site] + sizes[site] for site in sites}
    study[chance.choice(list(sizes))].withdraw()
    with pytest.raises(LedgerError, match="once the study is closed"):
        study["a1"].claim()
    study.coordinator.close()
    study.coordinator.close()

    shares = {site: pool * earned // max(1, sum(points.values())) for site, earned in points.items()}
    assert {site: study.coordinator.reward(site) for site in sizes} == shares
    shares["coordinator"] = pool - sum(shares.values())
    before = {party: study.balance(party) for party in shares}
    for party in chance.sample([*shares, *shares], 2 * len(shares)):
        study[party].claim()
    assert {party: study.balance(party) - before[party] for party in shares} == shares
    assert study.balance(None) == 0


def test_an_update_that_went_into_no_model_earns_nothing(rpc):
    study = Study(rpc, {"a1": 10, "b1": 30}, ledger={"reward_pool": 100})
    study["b1"].post_update("all", 1, digest(), study.plan.study_id, 1)
    study.train(1, ["a1"], attest=["a1", "b1"])
    assert [study.coordinator.reward(site) for site in ("a1", "b1")] == [100, 0]


def test_no_funds_are_stuck_behind_an_absent_coordinator_or_a_lost_key(rpc, wait):
    study = Study(rpc, {"a1": 10, "b1": 30}, ledger={"reward_pool": 100})
    wait(20)
    study.train(1, ["a1", "b1"], attest=["a1", "b1"])
    wait(20)
    with pytest.raises(LedgerError, match="after 30 days"):
        study["a1"].close()
    wait(11)
    study["a1"].close()
    study["a1"].claim()
    wait(364)
    study.coordinator.claim()
    assert study.balance(None) == 75
    wait(2)
    study.coordinator.claim()
    assert study.balance(None) == 0
    with pytest.raises(LedgerError, match="unclaimed for a year"):
        study["b1"].claim()


@pytest.fixture(scope="module")
def greedy_code():
    require_solc()
    from contracts.build import compile_contract

    return bytes.fromhex(json.loads(compile_contract(Path(__file__).parent, "Greedy"))["bytecode"])


def test_a_reentrant_claim_is_paid_once(rpc, greedy_code):
    node, keys = Node(rpc), {name: Identity.generate() for name in ("coordinator", "a1", "b1")}
    owner, chain_id = keys["b1"], int(node.ask("eth_chainId"), 16)
    fund(rpc, owner.address)
    fund(rpc, keys["coordinator"].address)
    greedy = node.send(keys["coordinator"], chain_id, to="", data=greedy_code, gas=10**6).contract
    keys["b1"] = SimpleNamespace(address=greedy, public_key=owner.public_key)
    study = Study(rpc, {"a1": 30, "b1": 10}, keys=keys, register=False, ledger={"reward_pool": 100})
    root = bytes.fromhex(study.plan.study_id)

    def relay(function, *arguments):
        data = abi.from_hex(study.deployment.consortium.address) + abi.encode_call(function, root, *arguments)
        node.send(owner, chain_id, to=greedy, data=data, gas=3 * 10**6)

    study["a1"].register()
    study["a1"].post_update("all", 1, digest(1), root.hex(), 1)
    relay("register", "b1", bytes.fromhex(owner.public_key), 10)
    relay("postUpdate", 0, 1, bytes.fromhex(digest(2)), root, 1)
    study.coordinator.post_model("all", 1, digest(), root.hex(), ["a1", "b1"])
    study["a1"].attest("all", 1, digest())
    relay("attest", 0, 1, bytes.fromhex(digest()))
    study.coordinator.close()
    relay("claim")
    assert study.balance(None) == 75
