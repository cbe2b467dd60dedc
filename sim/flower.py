"""How Flower's simulation engine shares this machine among the virtual sites."""

import os


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def simulation_flags(sites: int) -> list[str]:
    """A virtual node per site. The nodes that run at once share the cores and the GPUs evenly."""
    import torch

    cores, gpus = usable_cores(), torch.cuda.device_count()
    at_once = min(sites, cores)
    share = 1 / -(-at_once // gpus) if gpus else 0.0
    return [
        "--federation-config",
        f"num-supernodes={sites} client-resources-num-cpus={cores // at_once} "
        f"client-resources-num-gpus={int(share * 1000) / 1000}",
    ]
