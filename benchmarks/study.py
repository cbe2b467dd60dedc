"""Whole `fedward simulate` commands, start-up included, beside the same commands at a git ref.

    python -m benchmarks.study                          # the demo
    python -m benchmarks.study data.path=labels.csv     # also study=joint on that data, first and then cached

Each side has a feature cache of its own, which starts empty. Pretrained weights are downloaded beforehand.
The ref needs its own Python and libraries, which the first call installs under .tools/.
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
    """One version of the code, and the Python that runs it."""

    python: Path
    code: Path
    scratch: Path

    def seconds(self, settings: list[str]) -> float:
        env = os.environ | {
            "PYTHONPATH": str(self.code),
            "XDG_CACHE_HOME": str(self.scratch),
            "HF_HOME": HF_HOME,
        }
        out = self.scratch / f"run-{next(_RUN_NUMBERS)}"
        command: list[str | Path] = [self.python, "-P", "-m", "fedward", "simulate", *settings, f"out={out}"]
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
    return folder


def python_for(code: Path, environment: Path, python: str) -> Path:
    """The Python of an environment that holds the libraries of `code`."""
    own = environment / "bin" / "python"
    if not (environment / "bin" / "fedward").exists():
        print(f"Installing the ref into {environment}", flush=True)
        subprocess.run([python, "-m", "venv", environment], check=True)
        subprocess.run([own, "-m", "pip", "install", "-q", "-c", code / "constraints.txt", code], check=True)
    subprocess.run([own, "-m", "compileall", "-q", code], check=True)
    return own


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
    parser.add_argument("--python", default="python3.11", help="a Python that the ref supports")
    parser.add_argument("--repeats", type=int, default=3, help="of each study but the first one on the data")
    arguments = parser.parse_intermixed_args()
    joint = ["study=joint", *map(with_absolute_path, arguments.settings)]
    studies: dict[str, tuple[list[str], int]] = {"demo": ([], arguments.repeats)}
    if arguments.settings:
        studies |= {"first": (joint, 1), "cached": (joint, arguments.repeats)}
    results = {}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        code = check_out(arguments.ref, folder / "code")
        python = python_for(code, ROOT / ".tools" / f"fedward-{arguments.ref}", arguments.python)
        sides = {
            "ours": Side(Path(sys.executable), ROOT, folder / "ours"),
            "ref": Side(python, code, folder / "ref"),
        }
        for title, (settings, repeats) in studies.items():
            results[title] = compare(sides, settings, repeats)
            print(f"{title}: {results[title]}", flush=True)
    print(json.dumps({**results, "ratio": min(result["ratio"] for result in results.values())}))


if __name__ == "__main__":
    main()
