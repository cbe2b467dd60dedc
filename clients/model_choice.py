"""The answers of whichever model a site's user chooses: shared, adapted or alone."""

import json
from collections.abc import Sequence

import numpy as np

from clients import prediction
from clients.local_data import examples_of
from clients.own_models import classifier_of, own_model, path_for
from clients.results import Outcome, ValidationAnswers
from clients.site import Site
from fedward_core.files import write_atomically
from fedward_core.fitting.blend import reweighted
from fedward_core.mixture import Answers
from fedward_core.summary import ADAPTED, ALONE, SHARED, ModelName
from fedward_core.training import local
from fedward_core.training.inputs import Inputs


def asks_others(site: Site, model: ModelName) -> bool:
    """Whether the model's answers need the other hospitals to be online."""
    return site.plan.settings.kind == "ensemble" and model != ALONE


def probabilities_of(
    site: Site,
    model: ModelName,
    images: Sequence[str],
    *,
    inputs: Inputs | None = None,
    members: Answers | None = None,
    alone: np.ndarray | None = None,
    mark_flagged: bool = False,
) -> np.ndarray:
    """Images x classes. The model's `inputs`, or the answers of `members` or `alone`, save work if at hand.

    An adapted ensemble asks just the hospitals that the shared one asks, so its traffic shows nothing of it.
    With `mark_flagged`, an image that encrypted inference flagged has NaN for every class.
    """
    outcome = Outcome.require(site.folder, site.member.name)
    if model != SHARED and not asks_others(site, model):
        classifier = classifier_of(site, own_model(site, model))
        return local.predict(
            classifier, Inputs(classifier, images, site.home.cache) if inputs is None else inputs
        )
    adapted = _adapted_weights(site, outcome) if model == ADAPTED else None
    if members is None:
        members = prediction.ask_all(
            site, outcome.models, images, weights=outcome.weights, inputs=inputs, mark_flagged=mark_flagged
        )
    if adapted is None:
        return members.mixed(outcome.weights)
    alone = probabilities_of(site, ALONE, images, inputs=inputs) if alone is None else alone
    _, parts = members.parts(outcome.weights)
    return np.tensordot(adapted, np.append(parts, [alone], axis=0), 1)


def on_validation(site: Site, model: ModelName) -> np.ndarray:
    """The model's probabilities for the site's validation images, without asking anyone twice."""
    images = site.catalogue.split("val").images
    return probabilities_of(
        site, model, images, members=_validation_answers(site) if asks_others(site, model) else None
    )


def balanced(site: Site, model: ModelName, probabilities: np.ndarray) -> np.ndarray:
    """The balanced rule: by the study's private class priors, or by the site's own for its own models."""
    if model == SHARED:
        return prediction.balance(site, Outcome.require(site.folder, site.member.name), probabilities)
    return site.plan.task.balance(probabilities, own_model(site, ALONE).state.priors)


def _adapted_weights(site: Site, outcome: Outcome) -> np.ndarray:
    """A weight for each part of the ensemble, and a last one for the site's `alone` model."""
    path = path_for(site, "weights")
    if path.exists():
        return np.array(json.loads(path.read_bytes())["weights"])
    val = site.catalogue.split("val")
    alone = probabilities_of(site, ALONE, val.images, inputs=examples_of(site, "val").inputs)
    tuned, parts = _validation_answers(site).parts(outcome.weights)
    answers, weights = np.append(parts, [alone], axis=0), np.append(tuned, 1) / 2
    asked = weights > 0
    weights[asked] = reweighted(answers[asked], site.plan.task.indicators(val.labels), weights[asked])
    write_atomically(path, json.dumps({"format": 1, "weights": weights.tolist()}))
    return weights


def _validation_answers(site: Site) -> Answers:
    images, outcome = site.catalogue.split("val").images, Outcome.require(site.folder, site.member.name)
    kept = ValidationAnswers.load(site.folder)
    if kept is None:  # The site had no part in tuning the ensemble, or its study is from release 0.1.
        answers = prediction.ask_all(
            site, outcome.models, images, weights=outcome.weights, pad_to=site.member.held_out
        )
        kept = ValidationAnswers(images, answers)
        kept.save(site.folder)
    return kept.of(images)
