"""The ledger's time and gas, beside stock web3 on eth-tester running the same contract.

python -m benchmarks.ledger [--rounds 60] [--sites 3 10 30 100]
"""

import argparse
import json
import secrets
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from web3 import EthereumTesterProvider, Web3

from contracts import abi, replay
from contracts.audit import audit
from contracts.embedded import EmbeddedChain
from contracts.evidence import export
from contracts.journal import read_blocks
from contracts.ledger import Ledger, deploy
from contracts.signed_summary import save_signed
from contracts.terms import Terms
from fedward_core.folders import RunFolder
from fedward_core.identity import Identity
from fedward_core.plan import Plan
from fedward_core.store import digest_of
from fedward_core.summary import Privacy, Summary


def plan_for(keys: list[Identity], **settings: object) -> Plan:
    """The first key is the coordinator's. Each site is a hospital of its own."""
    first, *parties = ({"address": key.address, "public_key": key.public_key} for key in keys)
    values = {
        "salt": secrets.token_hex(32),
        "settings": {"classes": ["x", "y"], "training": {"learning_rate": 0.1}, "privacy": {"noise": "sites"}}
        | settings,
        "coordinator": first,
        "contract": 2,
        "founders": [
            party | {"name": f"site{number}", "hospital": f"site{number}", "size": 1000}
            for number, party in enumerate(parties)
        ],
    }
    return Plan.parse(values, source="benchmark")


@contextmanager
def study(sites: int, **settings: object) -> Iterator[tuple[Path, Ledger, dict[str, Ledger]]]:
    keys = [Identity.generate() for _ in range(sites + 1)]
    plan = plan_for(keys, **settings)
    with tempfile.TemporaryDirectory() as folder:
        run = Path(folder)
        chain = EmbeddedChain(RunFolder(run).chain)
        rpc = chain.start(None)
        try:
            deployment = deploy(plan, keys[0], rpc)
            plan.save(RunFolder(run).plan_file)
            deployment.save(RunFolder(run).ledger_file)
            coordinator, *ledgers = (Ledger(plan, deployment, rpc, key) for key in keys)
            for ledger in ledgers:
                ledger.verify()
                ledger.register()
            yield (
                run,
                coordinator,
                {site.name: each for site, each in zip(plan.members, ledgers, strict=True)},
            )
        finally:
            chain.stop()


def train(
    run: Path, coordinator: Ledger, sites: dict[str, Ledger], rounds: int, *, anchored: bool = False
) -> None:
    """Each site checks its standing and the model, then posts; the coordinator reads and posts."""
    parent, anchor = coordinator.plan.study_id, coordinator.head()
    for round_ in range(rounds):
        for name, site in sites.items():
            site.standing(name)
            site.model("all", max(0, round_ - 1))
            site.post_update("all", round_, digest_of(f"{name} {round_}".encode()), parent, 1 + round_ / 1000)
            if anchored:
                site.removed("all")
                site.require(anchor)
                anchor = site.head()
        model = RunFolder(run).store.put(str(round_).encode())
        coordinator.post_model("all", round_, model, parent, list(coordinator.updates("all", round_)))
        parent = model


def peer_seconds_per_round(sites: int, rounds: int) -> float:
    """The same calls the usual way, at their quickest: in one process, in memory, with no gas estimates."""
    web3 = Web3(EthereumTesterProvider())
    owner, *accounts = web3.eth.accounts[: sites + 1]
    keys = [Identity(number.to_bytes(32), secrets.token_bytes(32)) for number in range(1, sites + 2)]
    terms = Terms(plan_for(keys))
    created = web3.eth.send_transaction({"from": owner, "data": terms.creation_code, "gas": 6_000_000})
    address = web3.eth.get_transaction_receipt(created)["contractAddress"]
    assert address
    call = web3.eth.contract(address, abi=json.loads(abi.SHIPPED.read_bytes())["abi"]).functions

    def write(sender: str, function: str, *arguments: object) -> None:
        fees = {"from": sender, "gas": 2_000_000, "gasPrice": 10**9}
        sent = call[function](terms.study, *arguments).transact(fees)  # type: ignore[arg-type]
        assert web3.eth.get_transaction_receipt(sent)["status"]

    seats, rest = terms.batches[1]
    write(owner, "seat", [(each, *seat[1:]) for each, seat in zip(accounts, seats, strict=True)], rest)
    for account, site in zip(accounts, terms.plan.members, strict=True):
        write(account, "register", site.name, bytes.fromhex(site.public_key), site.size)
    parent, started = terms.study, time.process_time()
    for round_ in range(rounds):
        for account in accounts:
            call.standing(account).call()
            call.modelOf(0, max(0, round_ - 1)).call()
            write(account, "postUpdate", 0, round_, secrets.token_bytes(32), parent, round_ + 1)
        call.updates(0, round_, accounts).call()
        model = secrets.token_bytes(32)
        write(owner, "postModel", 0, round_, model, parent, sorted(accounts, key=str.lower))
        parent = model
    return (time.process_time() - started) / rounds


def gas_by_operation(run: Path) -> dict[str, tuple[int, int]]:
    """The least and the most."""
    used = defaultdict(list)
    for block in list(read_blocks(RunFolder(run).chain))[1:]:
        names = [abi.decode_event(log).name for log in block.logs[1:2]]
        used[names[0] if names else "deploy"].append(block.gas_used)
    return {name: (min(each), max(each)) for name, each in used.items()}


def ensemble_gas() -> dict[str, tuple[int, int]]:
    with study(3, kind="ensemble", ledger={"reward_pool": 10**18}) as (run, coordinator, sites):
        for name, site in sites.items():
            parent = coordinator.plan.study_id
            for round_ in range(2):
                update, model = secrets.token_hex(32), secrets.token_hex(32)
                site.post_update(name, round_, update, parent, 1)
                coordinator.post_model(name, round_, model, parent, [name])
                site.attest(name, round_, parent := model)
            coordinator.prune(name, [0])
            site.publish_model(name, parent)
            site.post_counts(np.arange(100_000, 100_067).reshape(67, 1), 2)
            site.post_epsilon(3)
        models = [str(coordinator.published_model(name)) for name in sites]
        for site in sites.values():
            site.attest_weights([0.5, 0.25, 0.25], models, list(sites))
        coordinator.close()
        sites["site0"].claim()
        for name in ("site0", "site1"):
            sites[name].vote_revoke("site2")
        sites["site1"].withdraw()
        return gas_by_operation(run)


def timed(work: Callable[[], object]) -> float:
    """CPU-seconds of this process, which holds both the client and the chain."""
    started = time.process_time()
    work()
    return round(time.process_time() - started, 3)


def measure(sites: int, rounds: int) -> dict[str, object]:
    started = time.process_time()
    with study(sites) as (run, coordinator, ledgers):
        joining = round(time.process_time() - started, 3)
        training = timed(lambda: train(run, coordinator, ledgers, rounds, anchored=True))
        wall = sum(ledger.seconds for ledger in (coordinator, *ledgers.values()))
        exporting = timed(lambda: export(run, coordinator))
        plan = coordinator.plan
        privacy = Privacy.of(plan, max(coordinator.epsilons().values()))
        summary = Summary(status="failed", study=plan.study_id, rounds_completed=rounds - 2, privacy=privacy)
        save_signed(summary, run, coordinator.signer)
        auditing_here = timed(lambda: audit(run))
        replay._MINED_HERE.clear()  # As in a process that did not mine the blocks.
        started = time.process_time()
        assert not (faults := audit(run).faults), faults
        auditing = round(time.process_time() - started, 3)
        gas = gas_by_operation(run)
        return {
            "sites": sites,
            "rounds": rounds,
            "joining": joining,
            "training": training,
            "client_wall": round(wall, 2),
            "export": exporting,
            "audit": auditing,
            "audit_in_the_same_process": auditing_here,
            "reading_journal": timed(lambda: list(read_blocks(RunFolder(run).chain))),
            "evidence_bytes": RunFolder(run).evidence_file.stat().st_size,
            "update_gas": gas["UpdatePosted"],
            "model_gas": gas["ModelPosted"],
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=60, help="of the four-site study")
    parser.add_argument("--sites", type=int, nargs="*", default=[3, 10, 30, 100], help="five rounds each")
    arguments = parser.parse_args()
    print("gas, by each write's first event:", ensemble_gas())
    for sites, rounds in ((4, arguments.rounds), *((sites, 5) for sites in arguments.sites)):
        print(measure(sites, rounds), flush=True)
    with study(4) as (run, coordinator, ledgers):
        ours = timed(lambda: train(run, coordinator, ledgers, 10)) / 10
    peer = peer_seconds_per_round(4, 10)
    print(
        json.dumps({"cpu_per_round": round(ours, 4), "peer": round(peer, 4), "ratio": round(peer / ours, 2)})
    )


if __name__ == "__main__":
    main()
