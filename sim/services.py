"""The services around a simulated study, as threads of this process: the chain, the dealer and the model owners."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from clients.home import Home, Services
from clients.site import Site
from contracts.embedded import EmbeddedChain
from fedward_core.flower import cluster
from fedward_core.folders import SimulationFolder
from fedward_core.identity import Identity
from fedward_core.plan import Plan
from sim.homes import homes_of
from strategies.wiring import Wiring


@contextmanager
def running(run: Path) -> Iterator[None]:
    """Start what the plan needs, and tell the coordinator and every site where it is."""
    files = SimulationFolder(run)
    plan = files.plan()
    homes, is_ensemble = homes_of(run, plan), plan.settings.kind == "ensemble"
    with ExitStack() as stack:
        rpc = plan.settings.ledger.rpc or _start_chain(files, plan, stack)
        dealer_port = _start_dealer(files, plan, stack) if is_ensemble else 0
        for home in homes.values():
            home.announce(Services(rpc=rpc, dealer_port=dealer_port, dealer_host=cluster.own_host()))
        if is_ensemble:
            start_owners(plan, homes, stack)
        folders = {name: str(home.folder) for name, home in homes.items()}
        Wiring(rpc=rpc, identity=str(files.coordinator_identity.resolve()), simulated_homes=folders).save(run)
        yield


def start_owners(plan: Plan, homes: dict[str, Home], stack: ExitStack) -> None:
    """One site of each hospital answers encrypted queries until `stack` closes."""
    from clients.serving import start_serving

    stop = threading.Event()
    for group in plan.groups:
        owner = Site(homes[plan.trainers_of(group)[0].name], plan)
        stack.callback(start_serving(owner, stop).join)
    stack.callback(stop.set)


def _start_chain(files: SimulationFolder, plan: Plan, stack: ExitStack) -> str:
    chain = EmbeddedChain(files.chain, plan.coordinator.address)
    rpc = chain.start(host=cluster.own_host())
    stack.callback(chain.stop)
    return rpc


def _start_dealer(files: SimulationFolder, plan: Plan, stack: ExitStack) -> int:
    from fedward_core.mpc.dealer import Dealer  # Brings a compiler, which a joint study does without.

    dealer = Dealer(Identity.load(files.coordinator_identity), lambda: plan.public_keys)
    port = dealer.start(host=cluster.own_host(), shortcut=True)
    stack.callback(dealer.stop)
    return port
