"""What a hospital gains by joining: its adapted model and the shared one, beside the best that it can do alone.

Runs `study=joint` with no other setting, and prints means over the runs on the test splits. `--ham` names a table of
HAM10000 with a `site` column. `ratio` is alone's error rate over adapted's, on other hospitals' patients.
"""

import argparse
import json
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import mean

import numpy as np
from matplotlib.figure import Figure

from benchmarks.figures import run_once
from fedward.report.comparison import Comparison
from fedward.report.results import Results
from fl_app.config import settings_from

MODELS = {"alone": "#b8641a", "shared": "#3d85c6", "adapted": "#00694f"}
"""With their colours in the picture."""
METRICS = ("accuracy", "balanced_accuracy", "auc")

Row = dict[str, dict[str, float]]


def study(out: Path, runs: int, *overrides: str) -> list[Results]:
    """The same study with fresh noise each time. The seed also deals IID hospitals anew."""
    commands = (["study=joint", *overrides, f"seed={seed}", f"out={out / str(seed)}"] for seed in range(runs))
    return [Results(run_once(settings_from(command)).view) for command in commands]


def row_of(runs: Sequence[Results], pick: Callable[[Results], Comparison]) -> Row:
    """By metric and model, the mean over the runs."""
    found = [pick(results) for results in runs]
    return {
        metric: {
            model: round(mean(getattr(getattr(each, metric), model).value for each in found), 4)
            for model in MODELS
        }
        for metric in METRICS
    }


def by_hospital(runs: Sequence[Results], *, elsewhere: bool) -> dict[str, Row]:
    """A row for all hospitals together, then one for each."""
    groups = {"all": runs[0].sites, **runs[0].hospitals}
    return {
        name: row_of(runs, lambda results, sites=sites: results.compare(sites, elsewhere=elsewhere))  # type: ignore[misc]
        for name, sites in groups.items()
    }


def draw(path: Path, own: dict[str, Row], elsewhere: dict[str, Row]) -> None:
    """Each hospital's accuracy with each model, on its own patients and on the others'."""
    figure = Figure(figsize=(10, 3.9), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True)
    places = np.arange(len(own))
    for axes, title, rows in zip(
        panels, ("its own patients", "other hospitals' patients"), (own, elsewhere), strict=True
    ):
        for shift, (model, colour) in zip((-0.27, 0, 0.27), MODELS.items(), strict=True):
            values = [100 * row["accuracy"][model] for row in rows.values()]
            bars = axes.barh(places + shift, values, 0.25, color=colour, label=model.capitalize())
            axes.bar_label(bars, fmt="%.1f", padding=3, fontsize=8)
        axes.set(title=f"On {title}", xlabel="Test accuracy, %", xlim=(0, 108), xticks=range(0, 101, 25))
        axes.spines[["top", "right"]].set_visible(False)
    panels[0].set_yticks(places, ["All four", *list(own)[1:]])
    panels[0].invert_yaxis()
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--ham", required=True, metavar="TABLE")
    parser.add_argument(
        "--other", action="append", default=[], metavar="DATA", help="further data, dealt IID to four"
    )
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument(
        "--out", type=Path, default=Path("runs/joining"), help="studies that completed here are reused"
    )
    arguments = parser.parse_args()
    out, runs, ham = arguments.out, arguments.runs, f"data.path={arguments.ham}"

    real = study(out / "real-sites", runs, ham)
    own, elsewhere = by_hospital(real, elsewhere=False), by_hospital(real, elsewhere=True)
    rows = {"HAM10000, own patients": own["all"], "HAM10000, other hospitals' patients": elsewhere["all"]}
    ten = study(out / "iid", runs, ham, "partition.by=iid", "partition.hospitals=10")
    rows["HAM10000, 10 IID hospitals"] = row_of(ten, Results.overall)
    for path in map(Path, arguments.other):
        rows[path.stem] = row_of(study(out / path.stem, runs, f"data.path={path}"), Results.overall)
    draw(out / "joining.png", own, elsewhere)

    print(f"Means of {runs} runs. Each cell is {' / '.join(MODELS)}.")
    print("| Data | Accuracy | Balanced accuracy | AUC |\n|---|---|---|---|")
    for name, row in (
        rows | {f"{site}, own patients": row for site, row in own.items() if site != "all"}
    ).items():
        cells = (
            " / ".join(f"{v:.3f}" if m == "auc" else f"{v:.1%}" for v in row[m].values()) for m in METRICS
        )
        print(f"| {name} | {' | '.join(cells)} |")
    worse = sum(
        found.accuracy.adapted_verdict == "worse" for each in real for found in each.by_hospital().values()
    )
    errors = {model: 1 - value for model, value in elsewhere["all"]["accuracy"].items()}
    ratio = round(errors["alone"] / errors["adapted"], 2)
    print(json.dumps({"rows": rows, "times_a_site_was_clearly_worse": worse, "ratio": ratio}))


if __name__ == "__main__":
    main()
