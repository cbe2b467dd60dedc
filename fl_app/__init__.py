"""The Flower app: ServerApp, ClientApp and the Hydra configuration."""

from fedward_core.flower import ray_backend


def _usable_gpus() -> list[int]:
    from fedward_core.training.hardware import usable_gpus

    return usable_gpus()


# Flower's simulation process imports this package just before it starts Ray. That is the only chance to keep a
# plain `flwr run`, which none of our launchers wraps, on this machine.
if ray_backend.is_simulation_process():
    ray_backend.correct_backend(_usable_gpus)
