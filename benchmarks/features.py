"""Extracting `study=joint`'s features, against a plain timm loop over the whole backbone.

Both sides decode the same JPEG files and run on one thread, with the weights already downloaded. fedward's time
includes loading its backbone, hashing the images and writing the cache. The peer's is the loop alone.
"""

import argparse
import json
import os
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import timm
import torch
from PIL import Image
from torchvision import transforms

from fedward_core.data.generated import generate
from fedward_core.models.features import FeatureExtractor
from fedward_core.settings import ModelSettings
from fedward_core.training.extraction import precision_of
from fedward_core.training.feature_cache import cached_features
from fedward_core.training.hardware import Hardware
from fl_app.config import settings_from

PEER_BATCHES = (4, 16)
"""The peer is timed at each, and its better speed counts."""


def images_per_second(work: Callable[[], object], count: int) -> float:
    """In CPU time, which other load on the machine hardly changes."""
    started = time.process_time()
    work()
    return count / (time.process_time() - started)


def peer_speed(settings: ModelSettings, files: list[str], *, autocast: bool) -> float:
    """The loop of timm's guide to feature extraction."""
    model = timm.create_model(settings.name, pretrained=settings.pretrained, num_classes=0).eval()
    config = timm.data.resolve_model_data_config(model)
    steps = [transforms.Resize((settings.image_size,) * 2), transforms.ToTensor()]
    prepare = transforms.Compose([*steps, transforms.Normalize(config["mean"], config["std"])])

    def loop(some: list[str], batch: int) -> None:
        with torch.inference_mode(), torch.autocast("cpu", enabled=autocast):
            for start in range(0, len(some), batch):
                model(
                    torch.stack([prepare(Image.open(file).convert("RGB")) for file in some[start:][:batch]])
                )

    loop(files[:4], 4)
    return max(images_per_second(partial(loop, files, batch), len(files)) for batch in PEER_BATCHES)


def own_speed(settings: ModelSettings, files: list[str], cache: Path) -> tuple[str, float]:
    """The precision that this machine gets, and the speed in it."""
    extractor = FeatureExtractor(settings, 0, None)
    speed = images_per_second(partial(cached_features, extractor, files, cache), len(files))
    return precision_of(extractor, Hardware.detect()), speed


def image_files(data: Path | None, count: int, folder: Path) -> list[str]:
    """JPEG files from under `data`, or generated tiles."""
    if data:
        return sorted(map(str, data.rglob("*.jpg")))[:count]
    for number, tile in enumerate(generate(count, seed=0).images):
        Image.fromarray(tile).resize((224, 224)).save(folder / f"{number}.jpg")
    return sorted(map(str, folder.glob("*.jpg")))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="a folder with JPEG images; without it, generated tiles")
    parser.add_argument("--images", type=int, default=384, help="the peer reads an eighth of them")
    parser.add_argument("--no-bfloat16", action="store_true", help="time only the path without bfloat16")
    parser.add_argument("--untrained", action="store_true", help="download nothing")
    options = parser.parse_args()
    os.environ |= {"OMP_NUM_THREADS": "1", "FEDWARD_DEVICE": "cpu"}
    torch.set_num_threads(1)
    settings = settings_from(["study=joint", f"model.pretrained={not options.untrained}"]).model
    has_bfloat16 = Hardware.detect().dtype == torch.bfloat16 and not options.no_bfloat16

    with tempfile.TemporaryDirectory() as scratch:
        files = image_files(options.data, options.images, Path(scratch))
        few = files[: max(len(files) // 8, 16)]
        plain = peer_speed(settings, few, autocast=False)
        print(f"timm, float32: {plain:.1f} images per CPU-second")
        found = {"timm": plain}
        if has_bfloat16:
            found["timm_autocast"] = peer_speed(settings, few, autocast=True)
            print(f"timm, under bfloat16 autocast: {found['timm_autocast']:.1f}")
        ratios = []
        for switch in ("1", "0") if has_bfloat16 else ("0",):
            os.environ["FEDWARD_BFLOAT16"] = switch
            precision, speed = own_speed(settings, files, Path(scratch, "cache"))
            print(f"fedward, {precision}: {speed:.1f}, which is {speed / plain:.2f} times timm in float32")
            found[precision] = speed
            ratios.append(speed / plain)
    speeds = {name: round(speed, 1) for name, speed in found.items()}
    rounded = {"ratio": round(min(ratios), 2), "ratio_without_bfloat16": round(ratios[-1], 2)}
    print(json.dumps({**rounded, "images_per_cpu_second": speeds}))


if __name__ == "__main__":
    main()
