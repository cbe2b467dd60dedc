"""The checks on a plan that need its models. They run before anything starts or is spent."""

from pathlib import Path

from fedward_core.dp.schedule import Schedule
from fedward_core.encoding import capacity_of
from fedward_core.errors import ModelError, PlanError
from fedward_core.models.checks import check_trainable
from fedward_core.models.classifier import build
from fedward_core.mpc.classifiers import traced
from fedward_core.plan import Plan
from fedward_core.rounds import training_round
from fedward_core.versions import RoundTerms


def check_plan(plan: Plan, weights: Path) -> None:
    """Refuse a model that cannot be built, trained privately or served, and noise that cannot be had."""
    settings = plan.settings
    for model, group in {plan.model_of(group): group for group in plan.groups}.items():
        try:
            _check_model(plan, group, weights)
        except ModelError as error:
            entries = settings.ensemble.models if settings.kind == "ensemble" else ()
            key = f"ensemble.models.{entries.index(model)}" if entries else "model"
            raise ModelError(f"{error} Its settings are {key}.KEY=VALUE.") from None
    smallest = min((member for member in plan.members if member.trains), key=lambda member: member.size)
    try:
        Schedule(plan).for_round(smallest, settings.rounds)
    except ValueError:
        raise PlanError(
            "No amount of noise reaches this ε and δ. Raise privacy.epsilon or privacy.delta."
        ) from None


def _check_model(plan: Plan, group: str, weights: Path) -> None:
    settings, classes, chosen = plan.settings, len(plan.settings.classes), plan.model_of(group)
    check_trainable(
        chosen, classes, private_training=settings.privacy.enabled, task=settings.task, weights_folder=weights
    )
    if settings.kind == "joint" and not settings.privacy.site_level:
        return
    model = build(chosen, classes, 0, private_training=True, task=settings.task, weights_folder=weights)
    if settings.kind == "ensemble":
        traced(model)
    if settings.privacy.site_level:
        terms = RoundTerms(
            study="", group=group, round=1, parent="", key_epoch=0, capacity=capacity_of(plan, group)
        )
        training_round(plan, group).encoding(terms, model.parameter_count).bound(1)
