"""How a sweep ends: one table of validation scores, and the ε of all its runs together.

It shows no test score. Choosing among runs by their test scores would leave the chosen one's too high.
"""

import json
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from clients import model_choice
from clients.budget.accounts import Account
from clients.budget.totals import Total, total_of_fixed_studies
from clients.site import Site
from fedward.report import wording
from fedward.run import Run
from fedward_core.guarantee import Guarantee
from fedward_core.scores.exact import METRICS, Answered
from fedward_core.summary import SHARED
from fedward_core.terminal import print_table
from fedward_core.text import printable
from sim.homes import homes_of
from sim.settings import SimulationSettings


def print_sweep(sweep: Sequence[SimulationSettings], runs: Sequence[Run]) -> None:
    """`runs` are the finished runs of `sweep`, in order."""
    chosen = [dict(_flat(settings.model_dump(mode="json", exclude={"out"}))) for settings in sweep]
    keys = [key for key in chosen[0] if any(each.get(key) != chosen[0][key] for each in chosen)]

    def row(values: dict[str, str], run: Run) -> list[str]:
        answered, epsilon = validation_of(run), run.summary.privacy.epsilon
        scores = [
            wording.figure(answered.estimate(metric) if answered else None, metric) for metric in METRICS
        ]
        spent = "off" if epsilon is None else f"{epsilon:.3g}"
        return [run.folder.name, *(values.get(key, "") for key in keys), spent, *scores]

    print(
        "Validation scores of the shared model, with 95% intervals. They are exact, so outside the guarantee."
    )
    print_table(
        ["Run", *keys, "ε", *(wording.TITLES[metric] for metric in METRICS)],
        map(row, chosen, runs, strict=True),
    )
    total = total_of(runs)
    guarantee = Guarantee(total.epsilon, total.delta, runs[0].plan.unit)
    if np.isfinite(total.epsilon):
        print(f"All {len(runs)} runs together, on the same patients: {guarantee.short()}.")
    else:
        print("A run had patient privacy off, so no ε holds for the sweep.")
    print(
        printable(f"The runs are in {runs[0].folder.parent}. Choose one by this table, then open its report.")
    )


def validation_of(run: Run) -> Answered | None:
    """The shared model's answers on all sites' validation images. None for a survey, which has no model."""
    plan, probabilities, labels, patients = run.plan, [], [], []
    if plan.settings.survey:
        return None
    for place, home in enumerate(homes_of(run.folder, plan).values()):
        site = Site(home, plan)
        if val := site.catalogue.split("val"):
            probabilities.append(model_choice.on_validation(site, SHARED))
            labels.append(val.labels)
            patients.append(val.patients * len(plan.members) + place)
    return Answered.of(plan.task, *map(np.concatenate, (probabilities, labels, patients))) if labels else None


def total_of(runs: Sequence[Run]) -> Total:
    """The cost of all runs to a patient who is, in each, in the split and at the site that spent the most."""
    by_run: list[list[Account]] = [
        [home.budget.accounts()[run.plan.study_id] for home in homes_of(run.folder, run.plan).values()]
        for run in runs
    ]
    return total_of_fixed_studies(by_run, max(run.plan.settings.privacy.delta for run in runs))


def _flat(values: Mapping[str, object], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in values.items():
        if isinstance(value, Mapping):
            yield from _flat(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value if isinstance(value, str) else json.dumps(value)
