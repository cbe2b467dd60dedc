"""Images per second through a site's whole path (decode, augment, step), beside Flower and Opacus.

Each side trains the same initial weights on the same JPEG files, with the same batch size, optimiser, clip
and noise, and is scored on the same held-out images. Each image is a patient. Both sides take the same
step, so one learning rate is the best for both. Seconds are CPU time, or wall time on a GPU. The ratio is the
geometric mean over three models, with and without privacy.
"""

import argparse
import json
import statistics
import tempfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from PIL import Image
from torch import nn

from benchmarks import training_peers as peers
from fedward.measurement import timed
from fedward_core.data.generated import generate
from fedward_core.data.sources import read_catalogue
from fedward_core.dp.mechanism import Mechanism
from fedward_core.models.classifier import Classifier, build
from fedward_core.settings import DataSettings, ModelSettings, TrainingSettings
from fedward_core.training.hardware import Hardware
from fedward_core.training.inputs import Examples, Inputs
from fedward_core.training.local import train

VIT = "vit_tiny_patch16_224.augreg_in21k_ft_in1k"
HELD_OUT = 256
WARM_UP = 4
"""So many images pay for each side's first-use imports."""
RATES = (0.0001, 0.0003, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3)
COLUMNS = ("ours", "peer", "ratio", "our accuracy", "peer's", "rate")

type Side = Literal["ours", "peer"]
SIDES: tuple[Side, Side] = ("ours", "peer")


@dataclass(frozen=True)
class Case:
    name: str
    image_size: int
    images: int
    rate: float
    """The learning rates are those that `--tune --pretrained` chose."""
    private_rate: float
    opacus_mode: str = "hooks"
    """The faster of the two."""


CASES = {
    "net": Case("net", 28, 2048, 0.03, 0.1, "ghost"),
    "resnet18": Case("resnet18.a1_in1k", 100, 512, 0.03, 0.1, "ghost"),
    "vit": Case(VIT, 224, 256, 0.001, 0.1),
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


@dataclass(frozen=True)
class Contest:
    """One model, trained for one epoch by either side."""

    case: Case
    classes: int
    folder: Path
    private: bool
    pretrained: bool

    def trained(self, side: Side, files: Files, rate: float) -> tuple[Classifier, nn.Module, float]:
        """The model as it was built, the trained network, and the images per second."""
        name, count = self.case.name, len(files.images)
        described = ModelSettings(
            name=name, image_size=self.case.image_size, pretrained=self.pretrained and name != "net"
        )
        model = build(described, self.classes, 0, private_training=self.private)
        settings = TrainingSettings(learning_rate=rate, batch_size=64 if self.private else 32)
        steps, device = max(count // 64, 1), Hardware.detect().device
        mechanism = Mechanism(1.0, 1.0, 1 / steps, steps) if self.private else None
        network = model.private if side == "ours" else peers.network_for(model, private=self.private)

        def ours() -> None:
            examples = Examples(Inputs(model, files.images, self.folder), files.labels, np.arange(count))
            train(model, examples, settings, mechanism=mechanism, size=count)

        def theirs() -> None:
            loaded = peers.ImageFiles(model, files.images, files.labels.tolist())
            if mechanism:
                peers.opacus_example(network.to(device), loaded, settings, mechanism, self.case.opacus_mode)
            else:
                peers.quickstart(network.to(device), loaded, settings)
            network.cpu()

        return model, network, count / timed(ours if side == "ours" else theirs, on_gpu=device.type != "cpu")

    def score(self, side: Side, training: Files, held_out: Files, rate: float) -> tuple[float, float]:
        """Images per second, and accuracy."""
        model, network, speed = self.trained(side, training, rate)
        return speed, accuracy(network, Inputs(model, held_out.images, self.folder), held_out.labels)

    def best_rate(self, training: Files, validation: Files, start: float) -> float:
        """Walk along `RATES` from `start`, until neither neighbour is more accurate."""

        @cache
        def accuracy_at(place: int) -> float:
            return self.score("ours", training, validation, RATES[place])[1] if 0 <= place < len(RATES) else 0

        place = RATES.index(start)
        while (best := max((place, place - 1, place + 1), key=accuracy_at)) != place:
            place = best
        return RATES[place]


def compare(contest: Contest, files: Files, count: int, *, tune: bool) -> dict[str, float]:
    training, validation, test = (
        files[: -2 * HELD_OUT][:count],
        files[-2 * HELD_OUT : -HELD_OUT],
        files[-HELD_OUT:],
    )
    rate = contest.case.private_rate if contest.private else contest.case.rate
    for side in SIDES:
        contest.trained(side, files[:WARM_UP], rate)
    if tune:
        rate = contest.best_rate(training, validation, rate)
    (ours, our_accuracy), (peer, peer_accuracy) = (
        contest.score(side, training, test, rate) for side in SIDES
    )
    return dict(zip(COLUMNS, [ours, peer, ours / peer, our_accuracy, peer_accuracy, rate], strict=True))


@torch.no_grad()
def accuracy(network: nn.Module, inputs: Inputs, labels: np.ndarray) -> float:
    device = Hardware.detect().device
    network.to(device).eval()
    logits = torch.cat([network(torch.from_numpy(batch).to(device)) for batch in inputs.batches(16)])
    return float((logits.argmax(1).cpu().numpy() == labels).mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(CASES), help=f"any of {', '.join(CASES)}")
    parser.add_argument("--data", help="a table or class folders; generated tiles otherwise")
    parser.add_argument("--pretrained", action="store_true", help="download published weights to start from")
    parser.add_argument("--tune", action="store_true", help="choose the learning rates on validation images")
    parser.add_argument(
        "--times", type=int, default=1, help="train on so many times the usual number of images"
    )
    options = parser.parse_args()
    if unknown := set(options.models) - set(CASES):
        parser.error(f"{sorted(unknown)} is not among {list(CASES)}")
    torch.set_num_threads(1)
    torch.manual_seed(0)
    real = real_files(options.data) if options.data else None
    results: dict[str, dict[str, float]] = {}
    print(f"{'model':14}", *(f"{title:>13}" for title in COLUMNS))
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for name in options.models:
            case = CASES[name]
            count = case.images * options.times
            files = real or generated_files(count + 2 * HELD_OUT, case.image_size, folder)
            for private in (False, True):
                title = f"{name} DP" if private else name
                contest = Contest(case, files.classes, folder, private, options.pretrained)
                results[title] = compare(contest, files, count, tune=options.tune)
                print(f"{title:14}", *(f"{value:13.4g}" for value in results[title].values()), flush=True)
    ratios = {title: round(result["ratio"], 2) for title, result in results.items()}
    ratio = round(statistics.geometric_mean(ratios.values()), 2)
    print(json.dumps({"ratio": ratio, "ratios": ratios}))


if __name__ == "__main__":
    main()
