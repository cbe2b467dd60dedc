"""The services around a simulated study: the chain and the dealer here, the model owners in another process."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from clients.home import Services
from contracts.embedded import EmbeddedChain
from fedward_core.identity import Identity
from fedward_core.plan import Plan
from fedward_core.processes import kept
from sim.world import COORDINATOR_KEYS, home_of
from strategies.wiring import Wiring


@contextmanager
def running(run: Path) -> Iterator[None]:
    plan = Plan.load(run / "plan.json")
    homes = {member.name: home_of(run, plan, member.name) for member in plan.members}
    with ExitStack() as stack:
        rpc, dealer_port = plan.settings.ledger.rpc, 0
        if rpc is None:
            chain = EmbeddedChain(run / "chain", plan.coordinator.address)
            rpc = chain.start()
            stack.callback(chain.stop)
        if plan.settings.kind == "ensemble":
            from fedward_core.mpc.dealer import Dealer  # Brings a compiler, which a joint study does without.

            dealer = Dealer(Identity.load(run / COORDINATOR_KEYS), lambda: plan.public_keys)
            dealer_port = dealer.start()
            stack.callback(dealer.stop)
        for home in homes.values():
            home.announce(Services(rpc=rpc, dealer_port=dealer_port))
        if plan.settings.kind == "ensemble":
            stack.enter_context(
                kept([sys.executable, "-P", "-m", "sim.owners", run], log=run / "sites" / "owners.log")
            )
        folders = {name: str(home.folder) for name, home in homes.items()}
        Wiring(rpc=rpc, identity=str((run / COORDINATOR_KEYS).resolve()), simulated_homes=folders).save(run)
        yield
