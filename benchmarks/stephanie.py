"""Stephanie et al.'s Table II, without patient privacy as in the paper, and their timing figures.

    python -m benchmarks.stephanie data.medmnist=pathmnist     # the paper's settings
    python -m benchmarks.stephanie data.path=BreaKHis_v1
    python -m benchmarks.stephanie data.path=labels.csv --patients 1000 rounds=3 model.image_size=64

Encrypted aggregation stands in the place of the paper's TEE row.
"""

import json

import numpy as np

from benchmarks.figures import parser_for, run_once, subsample
from benchmarks.stephanie_timing import plot_timings
from contracts.history import History
from fedward.run import Run
from fedward_core.dp.schedule import Schedule
from fedward_core.terminal import print_table
from fl_app.config import settings_from

PAPER = ["study=ensemble", "privacy.enabled=false", "partition.by=iid", "training.optimiser=adam"]
PAPER += ["report.baseline=false", "report.curve_points=0"]
_ONE_MODEL = ["kind=joint", "partition.sites_per_hospital=1"]
SETUPS = {
    "centralised": [*_ONE_MODEL, "partition.hospitals=1", "encryption.enabled=false"],
    "fedavg": [*_ONE_MODEL, "encryption.enabled=false"],
    "encrypted": _ONE_MODEL,
    "ensemble": [],
}


def row_of(run: Run) -> dict[str, float | None]:
    """Test figures and, for an ensemble, validation accuracies from the counts on the ledger."""
    test, ensemble = run.summary.test, run.summary.ensemble
    assert test is not None
    row = {"accuracy": test.accuracy, "balanced_accuracy": test.balanced_accuracy, "auc": test.auc}
    if ensemble:
        candidates = Schedule(run.plan).grid.candidates.tolist()
        hits, sizes = np.split(
            sum(History.load(run.folder).counts().values(), np.zeros(1)).ravel(), [len(candidates)]
        )
        row["val_ensemble"] = hits[candidates.index(list(ensemble.weights.values()))] / sizes.sum()
        row["val_best_member"] = hits[1 : 1 + len(ensemble.weights)].max() / sizes.sum()
    return row


def main() -> None:
    parser = parser_for(__doc__, "stephanie")
    parser.add_argument("--patients", type=int, help="use only this many, drawn at random")
    arguments = parser.parse_intermixed_args()
    overrides = [*PAPER, *arguments.overrides]
    if arguments.patients:
        overrides.append(subsample(overrides, arguments.patients, arguments.out))
    models, table = settings_from(overrides).ensemble.models, {}
    for setup, changes in SETUPS.items():
        for model in models:
            chosen = {"model": model.model_dump(), "ensemble": {"models": []}}
            settings = settings_from(
                [*overrides, *changes, f"out={arguments.out / f'{setup}-{model.name}'}"], chosen
            )
            table[f"{setup}, {model.name}"] = row_of(run_once(settings))
    table["ensemble, mixed"] = row_of(
        run_once(settings_from([*overrides, f"out={arguments.out / 'ensemble-mixed'}"]))
    )
    columns = list(table["ensemble, mixed"])
    cells = (
        [name, *("" if row.get(key) is None else f"{row[key]:.3f}" for key in columns)]
        for name, row in table.items()
    )
    print_table(["", *(column.replace("_", " ") for column in columns)], cells)
    print(json.dumps({"table": table, "timings": plot_timings(arguments.out / "timings.png")}))


if __name__ == "__main__":
    main()
