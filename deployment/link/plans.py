"""Plans for a process that looks at them every second."""

from functools import lru_cache
from pathlib import Path

from fedward_core.plan import Plan


def cached_plan(path: Path) -> Plan:
    """It is parsed again only once the file has changed."""
    found = path.stat()
    return _parsed(path, (found.st_ino, found.st_mtime_ns, found.st_size))


def kind_of(plan: Plan) -> str:
    """As status shows it: "joint", say, or "ensemble rehearsal"."""
    return plan.settings.kind + (" rehearsal" if plan.rehearsal else "")


@lru_cache(maxsize=1024)
def _parsed(path: Path, _version: tuple[int, ...]) -> Plan:
    return Plan.load(path)
