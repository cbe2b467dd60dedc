"""Small studies on a ledger, with one client per party."""

import hashlib
import secrets
import subprocess
import threading
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

from contracts.evidence import export
from contracts.ledger import Ledger, deploy
from contracts.node import Node
from contracts.signed_summary import save_signed
from fedward_core.dp.schedule import Schedule
from fedward_core.identity import Identity
from fedward_core.plan import Plan
from fedward_core.store import Store
from fedward_core.summary import Privacy, Summary

TOOLS = Path(__file__).parents[2] / ".tools" / "node_modules"


def digest(*words):
    return hashlib.sha256(repr(words).encode()).hexdigest()


@contextmanager
def anvil(*options, port=0):
    binary = next(TOOLS.glob("@foundry-rs/anvil-*/bin/anvil"), None)
    if binary is None:
        pytest.skip("anvil is not installed. `make test` installs it when Node is present.")
    command = [binary, "--host", "127.0.0.1", "--port", str(port), *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            address = next(line for line in process.stdout if line.startswith("Listening on")).split()[-1]
            reader = threading.Thread(target=process.stdout.read, daemon=True)
            reader.start()
            yield f"http://{address}"
        finally:
            process.terminate()
            process.wait(30)
        reader.join(30)


def fund(rpc, address):
    node = Node(rpc)
    if node.ask("eth_chainId") == hex(31337):
        node.ask("anvil_setBalance", address, hex(2**100))


class Study:
    """A site's hospital is the first letter of its name. One of size 0 joins for inference only."""

    def __init__(self, rpc, sizes, *, added=None, register=True, keys=None, contract=2, **settings):
        self.rpc = rpc
        self.keys = keys or {name: Identity.generate() for name in ("coordinator", *sizes, *(added or {}))}
        values = {
            "salt": secrets.token_hex(32),
            "settings": {"classes": ["x", "y"], "training": {"learning_rate": 0.1, "min_hospitals": 1}}
            | settings,
            "coordinator": self._party("coordinator"),
            "founders": self._members(sizes),
            "contract": contract,
            "added": self._members(added or {}),
        }
        values["settings"]["privacy"] = {"noise": "sites"} | values["settings"].get("privacy", {})
        self.plan = Plan.parse(values, source="test")
        for url in (rpc, *self.plan.settings.ledger.hospital_rpc.values()):
            for key in self.keys.values():
                fund(url, key.address)
        self.deployment = deploy(self.plan, self.keys["coordinator"], rpc)
        self.coordinator = self["coordinator"]
        for name in sizes if register else ():
            self[name].register()

    def __getitem__(self, name):
        return Ledger(self.plan, self.deployment, self.rpc, self.keys[name])

    def write(self, name, function, *arguments):
        """Straight to the consortium's contract, past the client's own care."""
        self.coordinator.contracts[0].write(self.keys[name], function, function, *arguments)

    def train(self, round_, sites, group="all", *, model=None, attest=(), epsilon=None):
        latest = self.coordinator.latest(group)
        parent, model = latest.digest if latest else self.plan.study_id, model or digest(group, round_)
        for site in sites:
            self[site].post_update(group, round_, digest(site, round_), parent, epsilon or (round_ + 1) / 10)
        self.coordinator.post_model(group, round_, model, parent, sites)
        for site in attest:
            self[site].attest(group, round_, model)
        return model

    def balance(self, name):
        address = self.keys[name].address if name else self.deployment.consortium.address
        return int(Node(self.rpc).ask("eth_getBalance", address, "latest"), 16)

    def finish(self, run, *, weights=None):
        """Train, tune and close an ensemble study, and leave its folder as a real one would."""
        plan, store, models = self.plan, Store(run / "store"), []
        for group in plan.groups:
            sites = [site.name for site in plan.trainers_of(group)]
            for round_ in range(3):
                model = store.put(f"{group} {round_}".encode())
                self.train(round_, sites, group, model=model, attest=sites if round_ == 2 else ())
            self.coordinator.prune(group, [0])
            store.remove(self.coordinator.model(group, 0).digest)
            for site in sites:
                self[site].publish_model(group, model)
            models.append(model)
        grid, names = Schedule(plan).grid, [site.name for site in plan.founders]
        counts = np.full(grid.shape, 200_000)
        counts[2], counts[-1] = 400_000, 500_000
        for name in names:
            self[name].post_counts(counts, 7.25)
        weights = weights or grid.choose([counts] * len(names))
        for name in names:
            self[name].attest_weights(weights, models, names)
        self.coordinator.close()
        self.save(
            run,
            status="completed",
            rounds_completed=2,
            spent=7.25,
            models=dict(zip(plan.groups, models, strict=True)),
            ensemble={"weights": dict(zip(plan.groups, weights, strict=True))},
        )

    def save(self, run, *, spent, **summary):
        """Leave the folder of a study that has ended."""
        self.plan.save(run / "plan.json")
        self.deployment.save(run / "ledger.json")
        privacy = Privacy.of(self.plan, spent)
        save_signed(
            Summary(study=self.plan.study_id, privacy=privacy, **summary), run, self.keys["coordinator"]
        )
        export(run, self.coordinator)

    def _party(self, name):
        return {"address": self.keys[name].address, "public_key": self.keys[name].public_key}

    def _members(self, sizes):
        return [
            self._party(name) | {"name": name, "hospital": name[0], "size": size, "trains": size > 0}
            for name, size in sizes.items()
        ]


def require_solc():
    if not (TOOLS / "solc").exists():
        pytest.skip("solc is not installed. `make test` installs it when Node is present.")
