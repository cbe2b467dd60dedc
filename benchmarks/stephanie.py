"""Stephanie et al.'s Table II, without patient privacy as in the paper. It needs a GPU, or many hours.

    python -m benchmarks.stephanie data.medmnist=pathmnist     # the paper's settings
    python -m benchmarks.stephanie data.path=BreaKHis_v1
    python -m benchmarks.stephanie data.path=labels.csv --patients 1000 --seeds 0 rounds=3 model.image_size=64

Encrypted aggregation stands in the place of the paper's TEE row. `benchmarks.stephanie_timing` has its timing figures.
"""

import json
import shutil
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import mean

import numpy as np

from benchmarks.figures import note_settings, parser_for, run_once, subsample, validation
from contracts.history import History
from fedward.run import Run
from fedward_core.dp.schedule import Schedule
from fedward_core.terminal import print_table
from fl_app.config import settings_from
from sim.settings import SimulationSettings

PAPER = ["study=ensemble", "privacy.enabled=false", "partition.by=iid", "training.optimiser=adam"]
PAPER += ["report.baseline=false", "report.curve_points=1"]
_ONE_MODEL = ["kind=joint", "partition.sites_per_hospital=1"]
SETUPS = {
    "ensemble": [],
    "encrypted": _ONE_MODEL,
    "fedavg": [*_ONE_MODEL, "encryption.enabled=false"],
    "centralised": [*_ONE_MODEL, "partition.hospitals=1", "encryption.enabled=false"],
}
COLUMNS = ("accuracy", "balanced_accuracy", "auc", "validation", "best_member_validation")


def studies_of(overrides: list[str], seed: int, out: Path) -> dict[str, SimulationSettings]:
    """The table's rows for one seed."""

    def study(name: str, changes: list[str], chosen: dict[str, object]) -> SimulationSettings:
        return settings_from([*overrides, *changes, f"seed={seed}", f"out={out / f'{name}-{seed}'}"], chosen)

    studies = {"ensemble, mixed": study("ensemble-mixed", [], {})}
    for setup, changes in SETUPS.items():
        for model in settings_from(overrides).ensemble.models:
            chosen: dict[str, object] = {"model": model.model_dump(), "ensemble": {"models": []}}
            studies[f"{setup}, {model.name}"] = study(f"{setup}-{model.name}", changes, chosen)
    return studies


def figures_of(settings: SimulationSettings) -> dict[str, float]:
    """Run a study, unless its figures are saved. Only they are kept, since a run of AlexNet takes gigabytes."""
    note_settings(settings)
    saved = Path(f"{settings.out}.json")
    if not saved.exists():
        run = run_once(settings)
        saved.write_text(json.dumps(row_of(run)))
        shutil.rmtree(run.folder)
    return json.loads(saved.read_bytes())


def row_of(run: Run) -> dict[str, float]:
    """Test figures, and validation accuracy. An ensemble's comes from the counts on the ledger."""
    row = {name: getattr(run.summary.test, name) for name in COLUMNS[:3]}
    if (ensemble := run.summary.ensemble) is None:
        return row | {"validation": validation(run, "accuracy")}
    candidates = Schedule(run.plan).grid.candidates.tolist()
    counts = sum(History.load(run.folder).counts().values(), np.zeros(1)).ravel()
    hits, sizes = np.split(counts, [len(candidates)])
    return row | {
        "validation": hits[candidates.index(list(ensemble.weights.values()))] / sizes.sum(),
        "best_member_validation": hits[1 : 1 + len(ensemble.weights)].max() / sizes.sum(),
    }


def cell(runs: list[dict[str, float]], column: str) -> str:
    values = [run[column] for run in runs if column in run]
    return f"{mean(values):.3f} ({min(values):.3f}–{max(values):.3f})" if values else ""


def main() -> None:
    parser = parser_for(__doc__, "stephanie")
    parser.add_argument("--patients", type=int, help="use only this many, drawn at random")
    parser.add_argument("--jobs", type=int, default=1, help="how many studies run at once")
    arguments = parser.parse_intermixed_args()
    overrides = [*PAPER, *arguments.overrides]
    if arguments.patients:
        overrides.append(subsample(overrides, arguments.patients, arguments.out))
    by_seed = [studies_of(overrides, int(seed), arguments.out) for seed in arguments.seeds.split(",")]
    with ProcessPoolExecutor(arguments.jobs, max_tasks_per_child=1) as pool:
        started = {name: [pool.submit(figures_of, each[name]) for each in by_seed] for name in by_seed[0]}
    table = {name: [run.result() for run in runs] for name, runs in started.items()}
    print("The mean over the seeds, and their range.")
    print_table(
        ["", *(column.replace("_", " ") for column in COLUMNS)],
        ([name, *(cell(runs, column) for column in COLUMNS)] for name, runs in table.items()),
    )
    print(json.dumps({"table": table}))


if __name__ == "__main__":
    main()
