"""Where a simulation keeps its sites' homes."""

from pathlib import Path

from clients.home import Home
from fedward_core.folders import SimulationFolder
from fedward_core.plan import Plan


def home_of(run: Path, plan: Plan, site: str) -> Home:
    return Home(SimulationFolder(run).home(plan.members.index(plan.member(site))))


def homes_of(run: Path, plan: Plan) -> dict[str, Home]:
    """Every member's home, by its name."""
    files = SimulationFolder(run)
    return {member.name: Home(files.home(place)) for place, member in enumerate(plan.members)}
