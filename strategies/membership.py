"""Getting the plan's sites onto the ledger, at the start and whenever a late one appears."""

import itertools
import time

from flwr.app import Message
from flwr.serverapp import Grid

from fedward_core.errors import StudyError
from fedward_core.messages import Join, Reply
from strategies.exchange import Exchange
from strategies.study import Study


def gather(study: Study, grid: Grid) -> None:
    """Wait for the sites to come online, up to the deadline, and have them join."""
    _wait_for_nodes(study, grid)
    exchange = join(study, grid)
    if study.plan.added:
        join(study, grid)  # An added site can register only once the others have voted it in.
    for group in study.plan.groups:
        sites = study.present(study.plan.trainers_of(group))
        if len({site.hospital for site in sites}) < study.plan.min_hospitals:
            raise StudyError(
                f'Only {len(sites)} sites of "{group}" joined, which is too few.{exchange.explain()}'
            )


def join(study: Study, grid: Grid) -> Exchange:
    exchange = Exchange(study, grid, "join")
    if outgoing := invitations(study):
        for reply in exchange.ask(outgoing):
            note_reply(study, reply)
    return exchange


def invitations(study: Study) -> list[Message]:
    """For each member that has neither joined nor left."""
    removed, deployment = study.ledger.removed(), study.deployment.model_dump_json()
    study.registered -= removed
    absent = [member for member in study.plan.members if member.name not in study.registered | removed]
    return [study.message(Join(route=study.route(member), deployment=deployment)) for member in absent]


def note_reply(study: Study, reply: Reply) -> None:
    if reply.site not in study.registered and study.ledger.standing(reply.site) == "registered":
        study.registered.add(reply.site)


def wait_before_retry(study: Study, grid: Grid, attempt: int) -> None:
    """Give a restarting site the time to come back."""
    if attempt:
        _wait_for_nodes(study, grid)


def _wait_for_nodes(study: Study, grid: Grid) -> None:
    deadline, homes = time.monotonic() + study.plan.settings.training.deadline, study.wiring.simulated_homes
    removed = study.ledger.removed()
    while time.monotonic() < deadline:
        online = sorted(grid.get_node_ids())
        if homes and online:
            # Any virtual node can open any home, so however few there are, they will do.
            time.sleep(0.2)  # Flower registers them one by one.
            study.nodes = dict(zip(homes, itertools.cycle(sorted(grid.get_node_ids()))))
            return
        if not homes and {node for site, node in study.nodes.items() if site not in removed} <= set(online):
            return
        time.sleep(0.2)
    if homes:
        raise StudyError("Flower started no virtual nodes. Add --federation-config num-supernodes=2.")
