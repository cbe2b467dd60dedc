"""How many processor cores this process may use."""

import os
from contextlib import suppress
from pathlib import Path

CGROUPS = Path("/sys/fs/cgroup")
OWN_CGROUPS = Path("/proc/self/cgroup")


def usable_cores() -> int:
    """The cores that it may run on, or fewer if a container or a batch system sets a CPU quota. At least one."""
    return max(1, min([len(os.sched_getaffinity(0)), *map(int, _quotas())]))


def _quotas() -> list[float]:
    """In cores, for each control group that holds the process, under cgroup v2 or v1."""
    quotas = []
    lines = OWN_CGROUPS.read_text().splitlines() if OWN_CGROUPS.exists() else []
    for _, controllers, name in (line.split(":", 2) for line in lines):
        if controllers and "cpu" not in controllers.split(","):
            continue
        files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
        group = Path(name.lstrip("/"))
        for folder in (group, *group.parents):
            with suppress(OSError, ValueError):  # No such group here, or "max".
                quota, period = " ".join(
                    (CGROUPS / controllers / folder / file).read_text() for file in files
                ).split()
                if int(quota) > 0:
                    quotas.append(int(quota) / int(period))
    return quotas
