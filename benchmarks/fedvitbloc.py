"""FedViTBloc's figures, for the paper's set-up and for fedward's recipe: ten sites, by round and against ε.

    python -m benchmarks.fedvitbloc data.path=HAM10000            # the paper's full fine-tuning: needs a GPU
    python -m benchmarks.fedvitbloc data.path=HAM10000 --frozen   # the paper's head on the recipe's frozen ViT

Curves are each site's validation images; figures against ε are the test split. Both are means over the seeds.
"""

import json
from collections import defaultdict
from statistics import mean

from benchmarks.figures import Lines, parser_for, plot, run_once
from clients.results import load_curve
from fedward.run import Run
from fl_app.config import settings_from, sweep_from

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
    return ["model.train=head", *backbone, "training.local_epochs=2", "training.learning_rate=0.05"]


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
    arguments = parser.parse_intermixed_args()
    panels: dict[tuple[str, str, str], Lines] = {}
    scores: dict[str, dict[str, dict[float, float]]] = defaultdict(lambda: defaultdict(dict))
    for study, title in SETUPS.items():
        sweep = [
            f"study={study}",
            *TEN_SITES,
            *(frozen() if arguments.frozen and study == "fedvitbloc" else []),
        ]
        sweep += [f"privacy.epsilon={arguments.epsilons}", f"seed={arguments.seeds}", *arguments.overrides]
        by_epsilon = defaultdict(list)
        for settings in sweep_from([*sweep, f"out={arguments.out / study}"]):
            by_epsilon[settings.privacy.epsilon].append(run_once(settings))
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
    print(json.dumps({"frozen": arguments.frozen, **scores}))


if __name__ == "__main__":
    main()
