"""Switches that keep Flower and Ray from contacting anyone, or listening beyond loopback."""

import os
import sysconfig
from pathlib import Path

from fedward_core import loopback
from fedward_core.flower import cluster

USER_HOME = Path.home()
"""As it was before `environment` was applied."""

SWITCHES = {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}


def switches() -> dict[str, str]:
    """`SWITCHES`, and an exception that keeps Flower's calls on loopback away from the environment's proxy."""
    unproxied = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
    values = SWITCHES | {"no_proxy": ",".join(filter(None, [unproxied, "http://127.0.0.1"]))}
    if cluster.own_host() != loopback.HOST:  # The cluster's other machines must reach Ray here.
        values["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "1"
    return values


def environment(scratch: Path) -> dict[str, str]:
    """This process's environment with the switches set, and a home of its own under `scratch`.

    Even with usage statistics off, Ray probes the cloud providers' metadata addresses unless its home
    holds `ray_bootstrap_config.yaml`. The user's caches stay where they were.
    """
    home = scratch / "home"
    home.mkdir(parents=True, exist_ok=True)
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")
    if not (downloads := home / ".medmnist").is_symlink():
        downloads.symlink_to(USER_HOME / ".medmnist")
    kept = {
        "XDG_CACHE_HOME": str(USER_HOME / ".cache"),
        "PYTHONUSERBASE": sysconfig.get_config_var("userbase"),
    }
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", os.defpath)])
    return kept | dict(os.environ) | switches() | {"HOME": str(home), "PATH": path}


def absolute(path: str) -> str:
    """`path` as the user meant it, from any working directory and home."""
    return str((USER_HOME / path[2:] if path.startswith("~/") else Path(path)).absolute())
