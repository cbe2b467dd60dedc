"""Stephanie et al.'s timing figures, on generated inputs and untrained models."""

import json
import time
from pathlib import Path

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

from benchmarks import ledger, mpc, mpc_fedward
from benchmarks.figures import Lines, plot
from fedward_core.mixture import Answers
from fedward_core.mpc.tracing import calibrate
from fedward_core.tasks import Multiclass
from fedward_core.tuning import MAX_CANDIDATES, Grid, candidates_for


def tuning_seconds(images: int) -> float:
    """Counting every candidate's hits for three models and nine classes, and choosing."""
    random, grid = np.random.default_rng(0), Grid(candidates_for(3, MAX_CANDIDATES), Multiclass(9), False, 0)
    probabilities, labels = random.dirichlet(np.ones(9), (3, images)), random.integers(9, size=images)
    started = time.process_time()
    grid.choose([grid.count(Answers(probabilities), labels, np.ones(images)).astype(np.int64)])
    return time.process_time() - started


@torch.no_grad()
def plot_timings(path: Path) -> dict[str, Lines]:
    inference, flops = {}, {}
    for name, (side, _) in mpc.CASES.items():
        module, inputs = mpc.prepare(name, 16)
        with FlopCounterMode(display=False) as counter:
            module(torch.tensor(inputs[:1]))
        program, label = calibrate(module, inputs.shape[1:]), f"{name}, {side} px"
        costs = {
            images: mpc_fedward.measure(program, inputs[:images], 2, repeats=1)[1] for images in (1, 4, 16)
        }
        inference[label] = {float(images): cost.cpu for images, cost in costs.items()}
        flops[label] = {counter.get_total_flops() / 1e9: costs[16].cpu / 16}
    verifying = {float(sites): float(str(ledger.measure(sites, 5)["training"])) / 5 for sites in (3, 10, 30)}
    panels: dict[tuple[str, str, str], Lines] = {
        ("Tuning", "images", "CPU-s"): {"three models": {n: tuning_seconds(n) for n in (1000, 4000, 10_000)}},
        ("Encrypted inference", "images", "CPU-s"): inference,
        ("Encrypted inference by size", "GFLOP per image", "CPU-s per image"): flops,
        ("Ledger", "members", "CPU-s per round"): {"record and verify": verifying},
    }
    plot(path, panels)
    return {title: lines for (title, _, _), lines in panels.items()}


if __name__ == "__main__":
    print(json.dumps(plot_timings(Path("runs", "stephanie", "timings.png"))))
