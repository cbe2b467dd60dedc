"""Getting the plan's sites onto the ledger with their images loaded, at the start and whenever a late one appears."""

import itertools
import time

from flwr.app import Message
from flwr.serverapp import Grid

from fedward_core.errors import StudyError
from fedward_core.messages import Join, Reply
from strategies import patience
from strategies.exchange import Exchange
from strategies.study import Study

ARRIVAL_SECONDS = 60.0
"""How long a study waits for all its sites to come online, before it starts with those that suffice."""


def gather(study: Study, grid: Grid) -> None:
    """Have the sites join. Waits for those that are extracting features, however long that takes."""
    _wait_for_nodes(study, grid)
    exchange = Exchange(study, grid, "join")
    for _ in patience.attempts(exchange, lambda: _too_few(study) or ""):
        if study.plan.added:
            join(exchange)  # An added site can register only once the others have voted it in.
        while loading := join(exchange):
            patience.wait(exchange, f"Features are being extracted at {', '.join(loading)}.", 1)
        if not _too_few(study):
            break
    study.enter("running")
    exchange.finish()


def join(exchange: Exchange, *, hurried: bool = False) -> list[str]:
    """Invite each member that has neither joined nor left, and return those that are still loading.

    If `hurried`, silent sites are not waited for.
    """
    study = exchange.study
    replies = exchange.ask(_invitations(study), optional=set(study.attendance.silent) if hurried else ())
    for reply in replies:
        _note(study, reply)
    return sorted(reply.site for reply in replies if reply.loading)


def _invitations(study: Study) -> list[Message]:
    removed, deployment = study.ledger.removed(), study.deployment.model_dump_json()
    study.attendance.joined -= removed
    settled = study.attendance.joined | removed
    absent = [member for member in study.plan.members if member.name not in settled]
    return [study.message(Join(route=study.route(member), deployment=deployment)) for member in absent]


def _note(study: Study, reply: Reply) -> None:
    if not reply.loading and study.ledger.standing(reply.site) == "registered":
        study.attendance.joined.add(reply.site)


def _too_few(study: Study) -> str | None:
    plan = study.plan
    for group in plan.groups:
        hospitals = {site.hospital for site in study.present(plan.trainers_of(group))}
        if len(hospitals) < plan.min_hospitals:
            if plan.settings.kind == "ensemble":
                return f"No site of {group} has joined."
            return f"The study needs {plan.min_hospitals} hospitals, and {len(hospitals)} have joined."
    return None


def _wait_for_nodes(study: Study, grid: Grid) -> None:
    homes, deadline = study.wiring.simulated_homes, study.plan.settings.training.deadline
    removed = study.ledger.removed()
    expected = {node for site, node in study.attendance.nodes.items() if site not in removed}
    until = time.monotonic() + (deadline if homes else min(deadline, ARRIVAL_SECONDS))
    seen: list[int] = []
    while time.monotonic() < until:
        study.obey_operator()
        online = sorted(grid.get_node_ids())
        # Flower registers virtual nodes one by one. Any of them can open any home, so a few will do.
        if homes and online and (online == seen or len(online) >= len(homes)):
            study.attendance.nodes = dict(zip(homes, itertools.cycle(online)))
            return
        if not homes and expected <= set(online):
            return
        seen = online
        time.sleep(0.2)
    if homes:
        raise StudyError("Flower started no virtual nodes. Add --federation-config num-supernodes=2.")
