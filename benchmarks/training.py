"""Images per CPU-second through a site's whole path (decode, augment, step), beside Flower and Opacus.

Each side trains the same initial weights on the same JPEG files, with the same batch size, optimiser, clip
and noise, and is scored on the same held-out images. Each image is a patient. The ratio is the geometric mean
over three models, with and without privacy. Frozen features are reported apart and are not in it.
"""

import argparse
import json
import statistics
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import nn

from benchmarks import training_peers as peers
from fedward_core.data.generated import generate
from fedward_core.data.sources import read_catalogue
from fedward_core.dp.mechanism import Mechanism
from fedward_core.models.classifier import Classifier, build
from fedward_core.settings import DataSettings, ModelSettings, TrainingSettings
from fedward_core.training.inputs import Examples, Inputs
from fedward_core.training.local import train

VIT = "vit_tiny_patch16_224.augreg_in21k_ft_in1k"
HELD_OUT = 256


@dataclass(frozen=True)
class Case:
    name: str
    image_size: int
    images: int
    learning_rate: float
    private_learning_rate: float


CASES = {
    "net": Case("net", 28, 2048, 0.01, 0.03),
    "resnet18": Case("resnet18.a1_in1k", 100, 512, 0.01, 0.02),
    "vit": Case(VIT, 224, 256, 0.0003, 0.01),
}


@dataclass(frozen=True)
class Files:
    images: list[str]
    labels: np.ndarray
    classes: int

    def __getitem__(self, span: slice) -> Files:
        return Files(self.images[span], self.labels[span], self.classes)


def generated_files(count: int, side: int, folder: Path) -> Files:
    """Stored at the model's own size, so that neither side pays for shrinking them."""
    tiles = generate(count, seed=0)
    paths = [str(folder / f"{side}-{index}.jpg") for index in range(count)]
    for path, pixels in zip(paths, tiles.images, strict=True):
        Image.fromarray(pixels).resize((side, side)).save(path, quality=90)
    return Files(paths, tiles.labels, int(tiles.labels.max()) + 1)


def real_files(path: str) -> Files:
    """Training images in random order, followed by validation images to score on."""
    catalogue = read_catalogue(DataSettings(path=path))
    random, records = np.random.default_rng(0), []
    for split in (catalogue.split("train"), catalogue.split("val")):
        records += [split.records[index] for index in random.permutation(len(split))]
    return Files(
        [each.image for each in records], np.array([each.label for each in records]), len(catalogue.classes)
    )


def compare(case: Case, files: Files, folder: Path, *, private: bool, pretrained: bool) -> dict[str, float]:
    described = ModelSettings(
        name=case.name, image_size=case.image_size, pretrained=pretrained and case.name != "net"
    )
    rate = case.private_learning_rate if private else case.learning_rate
    settings = TrainingSettings(learning_rate=rate, batch_size=64 if private else 32)

    def contest(own: Files) -> tuple[Classifier, nn.Module, float, float]:
        model = build(described, files.classes, 0, private_training=private)
        network, count = peers.network_for(model, private=private), len(own.images)
        steps = max(count // 64, 1)
        mechanism = Mechanism(1.0, 1.0, 1 / steps, steps) if private else None
        loaded = peers.ImageFiles(model, own.images, own.labels.tolist())

        def ours() -> None:
            examples = Examples(Inputs(model, own.images, folder), own.labels, np.arange(count))
            train(model, examples, settings, mechanism=mechanism, size=count)

        def theirs() -> None:
            if mechanism:
                peers.opacus_example(network, loaded, settings, mechanism)
            else:
                peers.quickstart(network, loaded, settings)

        return model, network, count / cpu_seconds(ours), count / cpu_seconds(theirs)

    contest(files[:4])  # Pays for first-use imports on both sides.
    model, network, ours, theirs = contest(files[:-HELD_OUT][: case.images])
    held_out = files[-HELD_OUT:]
    inputs = Inputs(model, held_out.images, folder)
    return {
        "ours": ours,
        "peer": theirs,
        "ratio": ours / theirs,
        "our_accuracy": accuracy(model.private, inputs, held_out.labels),
        "peer_accuracy": accuracy(network, inputs, held_out.labels),
    }


@torch.no_grad()
def accuracy(network: nn.Module, inputs: Inputs, labels: np.ndarray) -> float:
    logits = torch.cat([network.eval()(torch.from_numpy(batch)) for batch in inputs.batches(16)])
    return float((logits.argmax(1).numpy() == labels).mean())


def cpu_seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(CASES), help=f"any of {', '.join(CASES)}")
    parser.add_argument("--data", help="a table or class folders; generated tiles otherwise")
    parser.add_argument("--pretrained", action="store_true", help="download published weights to start from")
    options = parser.parse_args()
    if unknown := set(options.models) - set(CASES):
        parser.error(f"{sorted(unknown)} is not among {list(CASES)}")
    torch.set_num_threads(1)
    torch.manual_seed(0)
    real = real_files(options.data) if options.data else None
    results: dict[str, dict[str, float]] = {}
    print(f"{'model':14}", *(f"{title:>13}" for title in ("ours", "peer", "ratio", "our accuracy", "peer's")))
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for name in options.models:
            case = CASES[name]
            files = real or generated_files(case.images + HELD_OUT, case.image_size, folder)
            for private in (False, True):
                title = f"{name} DP" if private else name
                results[title] = compare(case, files, folder, private=private, pretrained=options.pretrained)
                print(f"{title:14}", *(f"{value:13.2f}" for value in results[title].values()), flush=True)
    ratios = {title: round(result["ratio"], 2) for title, result in results.items()}
    ratio = round(statistics.geometric_mean(ratios.values()), 2)
    print(json.dumps({"ratio": ratio, "ratios": ratios}))


if __name__ == "__main__":
    main()
