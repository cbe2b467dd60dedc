"""Which engine runs a simulation, and how its sites share this machine."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Literal

from fedward_core.cores import usable_cores
from fedward_core.plan import Plan

Engine = Literal["process", "flower"]

_FEW_CORES = 4
_PIXELS_WORTH_RAY = 2e9
"""Training on this many pixels takes a few cores minutes, so Ray's 20 seconds of start-up pay for themselves."""


def choose_engine(plan: Plan) -> Engine:
    """Threads of one process start at once, but share Python's lock and one GPU. Ray's workers do not."""
    if "RAY_ADDRESS" in os.environ:
        return "flower"
    if _pixels_trained_on(plan) < _PIXELS_WORTH_RAY:
        return "process"
    from fedward_core.training.hardware import usable_gpus

    return "flower" if usable_cores() > _FEW_CORES or len(usable_gpus()) > 1 else "process"


def sites_at_once(sites: int) -> int:
    return min(sites, usable_cores())


def cores_per_site(sites: int) -> int:
    return usable_cores() // sites_at_once(sites)


@contextmanager
def side_by_side(sites: int) -> Iterator[Callable[[], None]]:
    """Yields what each site's thread calls first, so that each site uses only its part of the cores."""
    import torch
    from threadpoolctl import threadpool_limits

    before = torch.get_num_threads()
    cores = min(before, cores_per_site(sites))
    try:
        with threadpool_limits(cores, user_api="blas"):
            yield lambda: torch.set_num_threads(cores)
    finally:
        torch.set_num_threads(before)


def flower_flags(sites: int) -> list[str]:
    """A virtual node for each site. `fedward_core.flower.ray_backend` shares out the GPUs."""
    return [
        "--federation-config",
        f"num-supernodes={sites} client-resources-num-cpus={cores_per_site(sites)}",
    ]


def _pixels_trained_on(plan: Plan) -> float:
    settings, total = plan.settings, 0.0
    for group in plan.training_groups:
        model = plan.model_of(group)
        passes = 1 if model.train == "head" else settings.rounds * settings.training.local_epochs
        total += passes * model.image_size**2 * sum(site.size for site in plan.trainers_of(group))
    return total
