"""Whole `fedward simulate` commands, start-up included, beside the same commands at a git ref.

    python -m benchmarks.study                          # the demo
    python -m benchmarks.study data.path=labels.csv     # also study=joint on that data, first and then cached

Each side has a feature cache of its own, which starts empty. Pretrained weights are downloaded beforehand.
`ratio` is the least, over the studies, of the ref's wall time over this checkout's.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from huggingface_hub.constants import HF_HOME

ROOT = Path(__file__).parents[1]
FIRST_RELEASE = "65197a5"

_RUN_NUMBERS = count()


@dataclass(frozen=True)
class Side:
    """One version of the code, run by this environment's Python."""

    code: Path
    scratch: Path

    def seconds(self, settings: list[str]) -> float:
        env = os.environ | {
            "PYTHONPATH": str(self.code),
            "XDG_CACHE_HOME": str(self.scratch),
            "HF_HOME": HF_HOME,
        }
        out = self.scratch / f"run-{next(_RUN_NUMBERS)}"
        command = [sys.executable, "-P", "-m", "fedward", "simulate", *settings, f"out={out}"]
        started = time.perf_counter()
        # Ray's workers import from the working directory first, so it must not be the other side's code.
        subprocess.run(command, cwd=self.code, env=env, check=True, stdout=subprocess.DEVNULL)
        return time.perf_counter() - started


def with_absolute_path(setting: str) -> str:
    key, _, value = setting.partition("=")
    return f"{key}={Path(value).absolute()}" if key == "data.path" else setting


def check_out(ref: str, folder: Path) -> Path:
    folder.mkdir()
    archive = subprocess.run(["git", "-C", ROOT, "archive", ref], check=True, capture_output=True).stdout
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    subprocess.run([sys.executable, "-m", "compileall", "-q", folder], check=True)
    return folder


def compare(sides: dict[str, Side], settings: list[str], repeats: int) -> dict[str, float]:
    """Each side's median. They take turns, so that both meet the same load on the machine."""
    times = [{name: side.seconds(settings) for name, side in sides.items()} for _ in range(repeats)]
    medians = {name: statistics.median(each[name] for each in times) for name in sides}
    figures = {f"{name}_s": round(seconds, 1) for name, seconds in medians.items()}
    return figures | {"ratio": round(medians["ref"] / medians["ours"], 2)}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("settings", nargs="*", metavar="KEY=VALUE", help="for study=joint, such as data.path")
    parser.add_argument("--ref", default=FIRST_RELEASE, help="the commit to compare with")
    parser.add_argument("--repeats", type=int, default=3, help="of each study but the first one on the data")
    arguments = parser.parse_intermixed_args()
    joint = ["study=joint", *map(with_absolute_path, arguments.settings)]
    studies: dict[str, tuple[list[str], int]] = {"demo": ([], arguments.repeats)}
    if arguments.settings:
        studies |= {"first": (joint, 1), "cached": (joint, arguments.repeats)}
    results = {}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        reference = Side(check_out(arguments.ref, folder / "code"), folder / "ref")
        sides = {"ours": Side(ROOT, folder / "ours"), "ref": reference}
        for title, (settings, repeats) in studies.items():
            results[title] = compare(sides, settings, repeats)
            print(f"{title}: {results[title]}", flush=True)
    print(json.dumps({**results, "ratio": min(result["ratio"] for result in results.values())}))


if __name__ == "__main__":
    main()
