"""How a study of cases or volumes grows with their number and their size, on generated files.

Each study is a whole `fedward simulate` in a new process, with an empty feature cache and a small frozen
network, so that reading and pooling are most of the work. The ratio is the worst growth in CPU time or peak
memory, over the growth in cases. At 1 or under, a study grows no faster than its data.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import nibabel
import numpy as np
from PIL import Image

STUDY = ("study=joint", "model.name=lenet", "model.pretrained=false", "model.image_size=32", "rounds=10")
LARGE = (512, 512, 300)

Writer = Callable[[Path, int], list[str]]
"""Writes one case into a folder, and gives its files' names."""


def tiles(folder: Path, case: int) -> list[str]:
    pixels = np.random.default_rng(case).integers(128 + 64 * (case % 2), size=(4, 32, 32, 3), dtype=np.uint8)
    for number, tile in enumerate(pixels):
        Image.fromarray(tile).save(folder / f"{case}-{number}.bmp")
    return [f"{case}-{number}.bmp" for number in range(len(pixels))]


def volume(shape: tuple[int, int, int]) -> Writer:
    def write(folder: Path, case: int) -> list[str]:
        plane = np.random.default_rng(case).integers(1000, size=(shape[0], 1, shape[2]), dtype=np.int16)
        plane[: shape[0] // 2] += 500 * (case % 2)
        image = nibabel.Nifti1Image(np.broadcast_to(plane, shape), np.eye(4))
        nibabel.save(image, folder / f"{case}.nii.gz")
        return [f"{case}.nii.gz"]

    return write


def measure(write: Writer, cases: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        rows = [
            f"{name},{'ab'[case % 2]},c{case},h{case // 2 % 3},{('train', 'val', 'train', 'test')[case // 6 % 4]}"
            for case in range(cases)
            for name in write(folder, case)
        ]
        (folder / "labels.csv").write_text("\n".join(["image,label,case,site,split", *rows]))
        command = [
            sys.executable,
            "-m",
            "fedward",
            "simulate",
            *STUDY,
            f"data.path={folder}",
            f"out={folder}/run",
        ]
        environment = os.environ | {"XDG_CACHE_HOME": str(folder / "cache")}
        study = subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(study.pid, 0)
        if status:
            raise SystemExit("The study failed.")
    seconds = usage.ru_utime + usage.ru_stime
    return {"cases": cases, "cpu_seconds": round(seconds, 1), "peak_mb": usage.ru_maxrss // 1024}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=1000)
    parser.add_argument("--large", type=int, default=24, help="how many volumes of 512 x 512 x 300")
    options = parser.parse_args()
    runs = {
        name: [measure(write, count) for count in (options.cases, 10 * options.cases)]
        for name, write in (("tiles", tiles), ("volumes", volume((24, 24, 24))))
    }
    growth = [many[key] / few[key] / 10 for few, many in runs.values() for key in ("cpu_seconds", "peak_mb")]
    if options.large:
        runs["large_volumes"] = [measure(volume(LARGE), options.large)]
    print(json.dumps(runs | {"ratio": round(max(growth), 2)}))


if __name__ == "__main__":
    main()
