"""Corrections to how Flower's simulation engine starts Ray. Flower has no setting for them, so this wraps its backend.

They apply to `fedward simulate` and to a plain `flwr run` alike.
"""

import atexit
import functools
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from fedward_core.cores import usable_cores
from fedward_core.flower import isolation

LONGEST_RAY_FOLDER = 36
"""Characters. Ray adds up to 71 to make a socket's path, and Linux allows 107."""


def is_simulation_process() -> bool:
    """Whether this is the process in which Flower loads the app and then starts Ray."""
    return "flwr.simulation.app" in sys.modules


def correct_backend(usable_gpus: Callable[[], list[int]]) -> None:
    """Have Ray start on this machine alone, with the cores and GPUs that the sites can really use."""
    from flwr.server.superlink.fleet.vce.backend.raybackend import RayBackend

    original = RayBackend.__init__

    @functools.wraps(original)
    def corrected(backend: RayBackend, backend_config: dict[str, Any]) -> None:
        if "RAY_ADDRESS" in os.environ:  # A cluster's operator has sized and started it.
            original(backend, backend_config)
            return
        gpus = usable_gpus()
        with _environment(_for_ray(gpus)):
            original(backend, fitted(backend_config, cores=usable_cores(), gpus=len(gpus)))

    RayBackend.__init__ = corrected  # type: ignore[method-assign, assignment]


def fitted(config: Mapping[str, Any], *, cores: int, gpus: int) -> dict[str, Any]:
    """Flower's backend settings, with no site asking for more cores than exist, and the GPUs shared out."""
    machine, site = dict(config.get("init_args") or {}), dict(config.get("client_resources") or {})
    machine["num_cpus"] = machine.get("num_cpus") or cores
    site["num_cpus"] = min(site.get("num_cpus") or 2, machine["num_cpus"])
    if gpus and not site.get("num_gpus"):
        sites_per_gpu = -(-int(machine["num_cpus"] // site["num_cpus"]) // gpus)
        machine["num_gpus"] = gpus
        site["num_gpus"] = int(1000 / sites_per_gpu) / 1000
    return {**config, "init_args": machine, "client_resources": site}


def _for_ray(gpus: list[int]) -> dict[str, str]:
    """What Ray's processes inherit: a home that stops its probes, a short folder, and only the usable GPUs."""
    chosen = os.environ.get("RAY_TMPDIR") or tempfile.gettempdir()
    fits = len(chosen) + len("/fw12345678") <= LONGEST_RAY_FOLDER
    scratch = tempfile.mkdtemp(prefix="fw", dir=chosen if fits else "/tmp")
    atexit.register(shutil.rmtree, scratch, ignore_errors=True)
    values = isolation.environment(Path(scratch)) | {"RAY_TMPDIR": scratch}
    if not gpus:
        return values | {"FEDWARD_DEVICE": "cpu"}
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    names = [visible.split(",")[index] if visible else str(index) for index in gpus]
    # Ray shows each worker just its own GPU, whatever number that had here.
    return values | {"CUDA_VISIBLE_DEVICES": ",".join(names), "FEDWARD_DEVICE": "cuda"}


@contextmanager
def _environment(values: Mapping[str, str]) -> Iterator[None]:
    """Ray goes on reading its own variables, so only the home is put back."""
    home = os.environ.get("HOME")
    os.environ.update(values)
    try:
        yield
    finally:
        if home is not None:
            os.environ["HOME"] = home
