import json

import pytest

from contracts import abi
from contracts.build import SLITHER, SOLIDITY, build_digest, compile_contract, serious_findings
from contracts.node import Node
from contracts.records import records_at
from contracts.transaction import Transaction
from fedward_core.identity import Identity
from fedward_core.settings import MAX_SITES
from tests.support.ledger import Study, digest, require_solc


def test_the_shipped_json_was_built_from_this_solidity():
    """The build compiles it and runs Slither. The two slow tests below do both again."""
    shipped = json.loads(abi.SHIPPED.read_bytes())
    digest = build_digest(SOLIDITY, shipped["abi"], shipped["bytecode"])
    assert shipped["build"] == digest, "Run python -m contracts.build."


@pytest.mark.slow
def test_the_shipped_json_is_what_the_solidity_compiles_to():
    require_solc()
    assert abi.SHIPPED.read_text() == compile_contract(SOLIDITY, "Study"), "Run python -m contracts.build."


@pytest.mark.slow
def test_slither_finds_nothing_of_medium_or_high_severity():
    require_solc()
    if not SLITHER.exists():
        pytest.skip("Slither is not installed. `make test` installs it when Node is present.")
    assert serious_findings() == []


def test_every_refusal_has_plain_words():
    interface = json.loads(abi.SHIPPED.read_bytes())["abi"]
    assert {entry["name"] for entry in interface if entry["type"] == "error"} == set(abi.REFUSALS)


def update_gas(study):
    node, used = Node(study.rpc), []
    for record in records_at(node, study.deployment.consortium):
        if any(log.topics[0] == abi.topic_of("UpdatePosted") for log in record.logs):
            receipt = node.ask("eth_getTransactionReceipt", Transaction.hash_of(abi.from_hex(record.raw)))
            used.append(int(receipt["gasUsed"], 16))
    return used


def test_gas_per_update_grows_with_neither_sites_nor_rounds(rpc):
    most, coordinator = [], Identity.generate()
    for sites, rounds in ((3, 3), (3, 10), (15, 3)):
        sizes = {chr(97 + number): 10 for number in range(sites)}
        study = Study(
            rpc, sizes, keys={name: Identity.generate() for name in sizes} | {"coordinator": coordinator}
        )
        for round_ in range(rounds):
            study.train(round_, list(sizes))
        most.append(max(update_gas(study)[sites:]))
    assert max(most) - min(most) <= 120  # A zero byte in a digest costs 12 less than another.


@pytest.mark.slow
def test_the_largest_plan_fits_the_gas_of_each_transaction(embedded_rpc):
    sizes = {chr(0x4E00 + number): 10**9 for number in range(MAX_SITES)}
    study, sites = Study(embedded_rpc, sizes, ledger={"reward_pool": 10**18}), list(sizes)
    coordinator, root = study.coordinator, study.plan.study_id
    for site in sites:
        study[site].post_update("all", 1, digest(site), root, 1)
    assert len(coordinator.updates("all", 1)) == MAX_SITES
    coordinator.post_model("all", 1, digest(), root, sites)
    assert len(coordinator.latest("all").contributors) == MAX_SITES
    for site in sites[: MAX_SITES // 2 + 1]:
        study[site].attest("all", 1, digest())
    study[sites[0]].vote_revoke(sites[1])
    coordinator.close()
    assert coordinator.reward(sites[0]) == 10**15
