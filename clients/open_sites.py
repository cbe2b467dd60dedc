"""Finding the site that a Flower message is for.

Flower gives a handler nowhere to keep an object between messages, so the process holds each `Site` here.
Sites share nothing: all that a site has loaded belongs to its own object.
"""

import threading
from pathlib import Path

import psutil
from flwr.app import Context, Message

from clients.home import Home
from clients.site import Site
from fedward_core.errors import PolicyError
from fedward_core.messages import Instruction, Route, instruction_in

HOME_KEY = "home"
"""The key of a real SuperNode's node config that names the site's home."""
COORDINATOR_KEY = "coordinator"
"""The key that names, by its address, the coordinator that the node is connected to."""

_FULL_MEMORY_PERCENT = 85

_OPEN: dict[Path, Site] = {}
_LOCK = threading.Lock()


def home_for(route: Route, context: Context) -> Home:
    """A real node serves the one home that its administrator named."""
    if HOME_KEY in context.node_config:
        return Home(Path(str(context.node_config[HOME_KEY])))
    if route.simulated_home is not None:
        folder = Path(route.simulated_home)
        if (site := _OPEN.get(folder)) and site.is_simulated:
            return site.home
        if Home(folder).settings.simulated:
            return Home(folder)
    raise PolicyError("This node has no site home. Start it with `fedward site start`.")


def site_for(message: Message, context: Context) -> Site:
    """The site that a message is for, if it approved exactly the plan that the message names."""
    route = instruction_in(message, Instruction).route
    home = home_for(route, context)
    site = _OPEN.get(home.folder)
    if site is None or (site.plan.study_id, site.plan.digest) != (route.study, route.plan):
        site = _open(home, route.study)
    if (site.plan.digest, site.member.name) != (route.plan, route.site):
        raise PolicyError("The coordinator runs another plan than the one approved here. Get it and read it.")
    if context.node_config.get(COORDINATOR_KEY) not in (None, site.plan.coordinator.address):
        raise PolicyError("The coordinator runs a plan that the site approved for another coordinator.")
    return site


def close_site(home: Path) -> None:
    """Free all that this process has loaded for a site. Its next message loads it again from the home."""
    with _LOCK:
        _OPEN.pop(home, None)


def _open(home: Home, study: str) -> Site:
    """One process may simulate more sites than fit in memory, and then holds only the latest."""
    site = Site(home, home.approved_plan(study))
    with _LOCK:
        if _OPEN and psutil.virtual_memory().percent > _FULL_MEMORY_PERCENT:
            del _OPEN[next(reversed(_OPEN))]
        _OPEN[home.folder] = site
    return site
