"""FedViTBloc's figures, for the paper's set-up and for fedward's recipe: ten sites, by round and against ε.

    python -m benchmarks.fedvitbloc data.path=HAM10000            # the paper's full fine-tuning: needs a GPU
    python -m benchmarks.fedvitbloc data.path=HAM10000 --frozen   # the paper's head on the recipe's frozen ViT

The paper's learning rate is chosen for each ε, on the validation images of a study of its own.
Curves are each site's validation images; figures against ε are the test split. Both are means over the seeds.
"""

import json
from collections import defaultdict
from pathlib import Path
from statistics import mean

from benchmarks.figures import Lines, parser_for, plot, run_once, validation
from clients.results import load_curve
from fedward.run import Run
from fedward_core.errors import StudyError
from fl_app.config import settings_from

SETUPS = {"fedvitbloc": "The paper's set-up", "joint": "fedward's recipe"}
TEN_SITES = ["partition.by=iid", "partition.hospitals=10", "report.baseline=false", "privacy.noise=sites"]


def frozen() -> list[str]:
    """The recipe's backbone, so that both set-ups share cached features, and fewer passes over them."""
    model = settings_from(["study=joint"]).model
    backbone = [
        f"model.name={model.name}",
        "model.feature_blocks=null",
        f"model.pooling=[{','.join(model.pooling)}]",
        f"model.int8={model.int8}",
    ]
    return ["model.train=head", *backbone, "training.local_epochs=2"]


def best_rate(overrides: list[str], rates: list[str], out: Path) -> str:
    """Of the rates within a point of the best validation accuracy, the one with the lowest loss."""
    runs = {}
    for rate in rates:
        settings = settings_from([*overrides, f"training.learning_rate={rate}", f"out={out}-rate-{rate}"])
        try:
            runs[rate] = run_once(settings)
        except StudyError as error:  # Too high a rate takes the weights out of range.
            print(error)
    best = max(validation(run, "accuracy") for run in runs.values())
    close = [rate for rate, run in runs.items() if validation(run, "accuracy") >= best - 0.01]
    return min(close, key=lambda rate: validation(runs[rate], "loss"))


def curves(runs: list[Run], measure: str) -> Lines:
    values: dict[str, dict[float, list[float]]] = defaultdict(lambda: defaultdict(list))
    for run in runs:
        for member in run.plan.members:
            for point in load_curve(Run(run.folder, site=member.name).home.study_folder(run.plan.study_id)):
                values[member.name][point.round].append(getattr(point, measure))
    return {site: {round_: mean(each) for round_, each in rounds.items()} for site, rounds in values.items()}


def main() -> None:
    parser = parser_for(__doc__, "fedvitbloc")
    parser.add_argument("--frozen", action="store_true")
    parser.add_argument("--epsilons", default="1,8,40")
    parser.add_argument(
        "--rates", default="0.01,0.03,0.1,0.3", help="the learning rates to try for the paper's set-up"
    )
    arguments = parser.parse_intermixed_args()
    panels: dict[tuple[str, str, str], Lines] = {}
    scores: dict[str, dict[str, dict[float, float]]] = defaultdict(lambda: defaultdict(dict))
    rates: dict[float, str] = {}
    for study, title in SETUPS.items():
        is_paper, by_epsilon = study == "fedvitbloc", {}
        for epsilon in map(float, arguments.epsilons.split(",")):
            chosen = [f"study={study}", *TEN_SITES, *(frozen() if arguments.frozen and is_paper else [])]
            chosen += [f"privacy.epsilon={epsilon}", *arguments.overrides]
            out = arguments.out / f"{study}-{epsilon:g}"
            if is_paper:
                rates[epsilon] = best_rate(chosen, arguments.rates.split(","), out)
                chosen.append(f"training.learning_rate={rates[epsilon]}")
            by_epsilon[epsilon] = [
                run_once(settings_from([*chosen, f"seed={seed}", f"out={out}-seed-{seed}"]))
                for seed in arguments.seeds.split(",")
            ]
        for epsilon, runs in sorted(by_epsilon.items()):
            for measure in ("accuracy", "balanced_accuracy", "auc"):
                scores[measure][title][epsilon] = round(
                    mean(getattr(run.summary.test, measure) for run in runs), 4
                )
        for measure in ("accuracy", "loss"):
            panels[f"{title}, ε = {max(by_epsilon):g}", "round", measure] = curves(
                by_epsilon[max(by_epsilon)], measure
            )
    panels |= {("Test split", "ε", measure): scores[measure] for measure in ("accuracy", "auc")}
    plot(arguments.out / "figures.png", panels)
    print(json.dumps({"frozen": arguments.frozen, "rates": rates, **scores}))


if __name__ == "__main__":
    main()
