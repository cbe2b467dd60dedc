"""`fedward data check`, beside decoding every image once with Pillow.

It uses the JPEG, PNG or TIFF data at PATH, or else generated JPEG tiles at one and ten times `--rows`.
The ratio is the worst one of CPU times, ours over Pillow's.
"""

import argparse
import contextlib
import io
import json
import tempfile
import time
from pathlib import Path

from PIL import Image

from fedward.data_check import check
from fedward_core.data.generated import generate
from fedward_core.data.sources import read_catalogue
from fedward_core.settings import DataSettings, PartitionSettings
from sim.partition import partition


def write_generated(folder: Path, rows: int) -> Path:
    tiles = generate(rows, seed=0)
    lines = ["image,label,patient"]
    for index, pixels in enumerate(tiles.images):
        Image.fromarray(pixels).resize((224, 224), Image.Resampling.NEAREST).save(folder / f"{index}.jpg")
        lines.append(f"{index}.jpg,{tiles.labels[index]},{tiles.patients[index]}")
    (folder / "labels.csv").write_text("\n".join(lines))
    return folder


def measure(path: Path, sheet: Path) -> dict[str, float]:
    settings = DataSettings(path=str(path))
    marks = [time.process_time()]
    catalogue = read_catalogue(settings)
    marks.append(time.process_time())
    partition(catalogue, PartitionSettings(), seed=0)
    marks.append(time.process_time())
    for image in catalogue.images:
        with Image.open(image) as picture:
            picture.load()
    marks.append(time.process_time())
    with contextlib.redirect_stdout(io.StringIO()):
        check(settings, sheet=sheet)
    marks.append(time.process_time())
    steps = ("catalogue", "partition", "decode", "check")
    return {"rows": len(catalogue)} | {
        step: round(marks[i + 1] - marks[i], 3) for i, step in enumerate(steps)
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", nargs="?", type=Path)
    parser.add_argument("--rows", type=int, default=5000)
    options = parser.parse_args()
    runs = []
    for rows in [0] if options.path else [options.rows, 10 * options.rows]:
        with tempfile.TemporaryDirectory() as folder:
            path = options.path or write_generated(Path(folder), rows)
            runs.append(measure(path, Path(folder) / "sheet.png"))
    print(json.dumps({"cpu_seconds": runs, "ratio": round(max(r["check"] / r["decode"] for r in runs), 2)}))


if __name__ == "__main__":
    main()
