"""A site scores the study's models on its own images, for its own report."""

import math
from dataclasses import replace

import numpy as np

from clients import contributions, prediction
from clients.global_model import State, descend
from clients.local_data import examples_of, model_of, start_of
from clients.results import CurvePoint, Scored
from clients.site import Site
from clients.verification import Verified
from fedward_core import metrics, recipe
from fedward_core.errors import RangeError
from fedward_core.summary import ALONE, BALANCED, FEDERATED
from fedward_core.training import local


def add_curve_point(site: Site, version: Verified, *, always: bool = False) -> None:
    settings = site.plan.settings
    points = settings.report.curve_points
    if points and version.round > 0 and (always or version.round % math.ceil(settings.rounds / points) == 0):
        examples = examples_of(site, "val")
        if len(examples.labels):
            probabilities = local.predict(version.state.load_into(model_of(site)), examples.inputs)
            scores = metrics.score(probabilities, examples.labels)
            point = CurvePoint(
                round=version.round, images=scores.images, accuracy=scores.accuracy, loss=scores.loss
            )
            point.save(site.folder)


def score_test_split(site: Site) -> dict[str, np.ndarray]:
    plan, test = site.plan, site.catalogue.split("test")
    outcome = prediction.settle(site)
    each = prediction.ask_all(
        site, outcome.models, test.images, weights=outcome.weights, pad_to=site.member.held_out
    )
    federated = np.tensordot(outcome.weights, each, 1)
    scored = {FEDERATED: federated, BALANCED: prediction.balance(site, outcome, federated)}
    if plan.settings.report.baseline and site.member.trains:
        if plan.settings.kind == "ensemble":
            scored[ALONE] = each[plan.groups.index(site.group)]
        else:
            try:
                alone = _train_alone(site).load_into(model_of(site))
                scored[ALONE] = local.predict(alone, examples_of(site, "test").inputs)
            except RangeError as error:  # Unclipped, it can diverge at a rate that suits the study.
                site.home.log("no baseline", study=plan.study_id, reason=str(error))
    counts = np.bincount(site.catalogue.split("train").labels, minlength=len(plan.settings.classes))
    Scored(test.labels, test.patients, counts, scored).save(site.folder)
    return scored


def _train_alone(site: Site) -> State:
    """The plan's recipe on this site's images, with no clipping or noise: the model never leaves."""
    settings, state, train = site.plan.settings, start_of(site), examples_of(site, "train")
    counts, features = np.split(contributions.statistics(site), [len(settings.classes)])
    if not len(state.centre):
        state = replace(state, centre=(features / counts.sum()).astype(np.float32))
    if settings.training.exchange == "gradients":
        for round_ in range(1, settings.rounds + 1):
            gradient = (contributions.gradient(site, state, None) / len(train.labels)).astype(np.float32)
            state = descend(
                site.plan, state, gradient, recipe.step_size(site.plan, site.group, round_, noised=False)
            )
        return state
    model = state.load_into(model_of(site))
    for _ in range(settings.rounds):
        local.train(model, train, settings.training, mechanism=None, size=len(train.labels))
    return replace(state, weights=model.vector())
