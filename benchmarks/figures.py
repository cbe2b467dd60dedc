"""What the two reproductions share: their arguments, running studies into one folder, and plots."""

import argparse
import csv
import random
from collections.abc import Mapping, Sequence
from pathlib import Path

from matplotlib.figure import Figure

from clients.results import mean_curve
from fedward.run import Run
from fedward.simulation import run_simulation
from fedward_core.data.sources import read_catalogue
from fedward_core.errors import PlanError
from fl_app.config import settings_from
from sim.settings import SimulationSettings

Lines = Mapping[str, Mapping[float, float]]


def parser_for(description: str | None, out: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "overrides", nargs="+", metavar="KEY=VALUE", help="data.path or data.medmnist, and any other"
    )
    parser.add_argument(
        "--out", type=Path, default=Path("runs", out), help="studies that completed here are reused"
    )
    parser.add_argument("--seeds", default="0,1,2")
    return parser


def run_once(settings: SimulationSettings) -> Run:
    """Run a study, unless its folder holds the same one, completed."""
    folder = Path(settings.out or "")
    note_settings(settings)
    if (folder / "summary.json").exists() and (run := Run(folder)).summary.status == "completed":
        return run
    print(f"Running {folder}", flush=True)
    return run_simulation(settings, quiet=True)


def note_settings(settings: SimulationSettings) -> None:
    """Keep them beside the study's folder, so that it is never taken for another. Its plan has more filled in."""
    path, described = Path(f"{settings.out}.settings"), settings.model_dump_json()
    if path.exists() and path.read_text() != described:
        raise PlanError(f"{settings.out} is from a study with other settings. Choose another --out.")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(described)


def validation(run: Run, measure: str) -> float:
    """The finished model's `accuracy` or `loss`, over all the sites' validation images."""
    return mean_curve(run.curves().values(), measure)[-1][1]


def subsample(overrides: Sequence[str], patients: int, out: Path) -> str:
    """Write a table of some of the data's patients, and return the override that names it."""
    catalogue = read_catalogue(settings_from(overrides).data)
    everyone = sorted({record.patient for record in catalogue.records})
    chosen = set(random.Random(0).sample(everyone, min(patients, len(everyone))))
    out.mkdir(parents=True, exist_ok=True)
    with (out / "labels.csv").open("w", newline="", encoding="utf-8") as file:
        rows = (
            (r.image, catalogue.names_of(r.label)[0], r.patient, r.split)
            for r in catalogue.records
            if r.patient in chosen
        )
        csv.writer(file).writerows([("image", "label", "patient", "split"), *rows])
    return f"data.path={out / 'labels.csv'}"


def plot(path: Path, panels: Mapping[tuple[str, str, str], Lines], *, columns: int = 2) -> None:
    """One panel per (title, x label, y label), one line per name."""
    rows = -(-len(panels) // columns)
    figure = Figure(figsize=(5 * columns, 3.4 * rows), layout="constrained")
    for place, ((title, across, up), lines) in enumerate(panels.items(), start=1):
        axes = figure.add_subplot(rows, columns, place, title=title, xlabel=across, ylabel=up)
        for name, points in lines.items():
            axes.plot(list(points), list(points.values()), marker=".", label=name)
        axes.legend(fontsize="x-small", ncols=1 + len(lines) // 6)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=80)
    print(f"Wrote {path}")
