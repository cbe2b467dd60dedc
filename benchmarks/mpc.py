"""Encrypted inference beside CrypTen: the same weights, inputs and batch, one process per party and dealer.

Weights are random and images are generated. CPU time is summed over all processes, from sharing the inputs
to opening the logits. Sharing the weights happens once a session, and is shown apart. The ratio is the worst
among the cases, against the faster of CrypTen's two maximums. `--wide-area` times fedward alone on slow links.
"""

import argparse
import json
from dataclasses import asdict
from typing import Any

import numpy as np
import torch
from torch import nn

from benchmarks import mpc_crypten, mpc_fedward
from benchmarks.mpc_cost import Cost
from fedward_core.models.classifier import build
from fedward_core.mpc.tracing import calibrate
from fedward_core.settings import ModelSettings

CASES = {"net": (28, 32), "resnet18": (100, 2), "alexnet": (100, 4)}
"""Image size and batch. CrypTen's time per image is why the batches are small."""
LARGE_CASES = {"vit_tiny_patch16_224": (224, 1), "densenet121": (224, 1)}
"""These run with two parties unless more are asked for, and only against CrypTen's faster maximum."""
ALL_CASES = CASES | LARGE_CASES
CLASSES = 9
TOLERANCE = 1e-3


def prepare(name: str, images: int) -> tuple[nn.Module, np.ndarray]:
    """A model whose BatchNorm layers fit the inputs, as after training, and a batch."""
    size = ALL_CASES[name][0]
    generator = torch.Generator().manual_seed(0)
    settings = ModelSettings(name=name, image_size=size)
    module = build(settings, CLASSES, 0, private_training=False).for_encryption()
    for layer in module.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1.0
            layer.weight.clamp_(min=0.5)  # Some start at zero, which would silence their branch.
    module.train()(torch.rand(8, 3, size, size, generator=generator) * 4 - 2)
    return module.eval(), (torch.rand(images, 3, size, size, generator=generator) * 4 - 2).numpy()


def gap(logits: np.ndarray, other: np.ndarray) -> float:
    """The largest difference between two probabilities."""
    first, second = (torch.tensor(values).double().softmax(1) for values in (logits, other))
    return float((first - second).abs().max())


def show(label: str, cost: Cost, images: int) -> None:
    print(
        f"  {label:15} {cost.cpu / images:8.4f} CPU-s  {cost.wall / images:8.4f} s  "
        f"{cost.party_bytes / images / 1e6:7.2f} MB by the busiest party  "
        f"{cost.dealer_bytes / images / 1e6:7.2f} MB by the dealer  {cost.rounds:4} rounds a batch",
        flush=True,
    )


def compare(name: str, parties: int) -> dict[str, Any]:
    images = ALL_CASES[name][1]
    module, inputs = prepare(name, images)
    plain = module(torch.tensor(inputs)).numpy()
    print(f"{name}, {parties} parties, batch of {images}; per image:")
    first, ours, logits = mpc_fedward.measure(calibrate(module, inputs.shape[1:]), inputs, parties, repeats=3)
    show("fedward", ours, images)
    show("  first batch", first, images)
    peers = {}
    for label, lean in (("CrypTen stock", False), ("CrypTen lean", True)):
        if name in LARGE_CASES and not lean:
            continue
        peers[label] = mpc_crypten.measure(module, inputs, parties, lean=lean)
        show(label, peers[label][0], images)
    peer, peer_logits = min(peers.values(), key=lambda result: result[0].cpu)
    gaps = {"to_plain": gap(logits, plain), "to_crypten": gap(logits, peer_logits)}
    gaps["crypten_to_plain"] = gap(peer_logits, plain)
    print(f"  ratio {peer.cpu / ours.cpu:.1f}, first batch {peer.cpu / first.cpu:.1f}; probabilities {gaps}")
    if gaps["to_plain"] > TOLERANCE:
        raise SystemExit(f"{name}: fedward's probabilities are off by {gaps['to_plain']}.")
    return {
        "model": name,
        "parties": parties,
        "batch": images,
        "ratio": peer.cpu / ours.cpu,
        "first_batch_ratio": peer.cpu / first.cpu,
        "fedward": asdict(ours),
        "crypten": asdict(peer),
        "probability_gap": gaps,
    }


def time_wide_area(name: str) -> None:
    module, inputs = prepare(name, 1)
    program = calibrate(module, inputs.shape[1:])
    images = program.structure.batch_size
    first, later, _ = mpc_fedward.measure(program, inputs.repeat(images, 0), 2, repeats=1, wide_area=True)
    print(
        f"{name}, 2 parties, batch of {images}, {first.wall - later.wall:.1f} s to share weights; per image:"
    )
    show("fedward", later, images)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=ALL_CASES, default=list(ALL_CASES))
    parser.add_argument("--parties", nargs="+", type=int, choices=range(2, 6), help="2 and 3 by default")
    parser.add_argument("--wide-area", action="store_true", help="30 ms and 100 Mbit/s from site to dealer")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    if arguments.wide_area:
        for name in arguments.models:
            time_wide_area(name)
        return
    mpc_crypten.load()
    cases = [
        compare(name, parties)
        for name in arguments.models
        for parties in arguments.parties or ([2] if name in LARGE_CASES else [2, 3])
    ]
    print(json.dumps({"ratio": min(case["ratio"] for case in cases), "cases": cases}))


if __name__ == "__main__":
    main()
