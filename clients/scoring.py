"""A site scores the study's models on its own images, for its own report."""

import math

import numpy as np

from clients import model_choice, own_models, prediction
from clients.local_data import examples_of, model_of
from clients.results import CurvePoint, Scored, ValidationAnswers
from clients.site import Site
from clients.verification import Verified
from fedward_core.errors import RangeError
from fedward_core.fitting import network, noise
from fedward_core.mixture import Answers
from fedward_core.rounds import training_round
from fedward_core.scores.exact import require_finite
from fedward_core.summary import ADAPTED, ALONE, BALANCED, FEDERATED, OWN
from fedward_core.training import local


def add_curve_point(site: Site, version: Verified, *, always: bool = False) -> None:
    """Score the version on the site's validation images, if its round is one of `report.curve_points`."""
    settings, task = site.plan.settings, site.plan.task
    points = settings.report.curve_points
    if points and version.round > 0 and (always or version.round % math.ceil(settings.rounds / points) == 0):
        examples = examples_of(site, "val")
        if len(examples.labels):
            probabilities = local.predict(version.state.load_into(model_of(site)), examples.inputs)
            require_finite(probabilities)
            CurvePoint(
                round=version.round,
                images=len(probabilities),
                accuracy=float(
                    np.nan_to_num(np.nanmean(task.right(task.decide(probabilities), examples.labels)))
                ),
                loss=network.mean_loss(task, probabilities, examples.labels),
            ).save(site.folder)


def validation_answers(site: Site) -> Answers:
    """Each ensemble member's probabilities for the validation images. The site keeps them, to adapt later."""
    images = site.catalogue.split("val").images
    inputs = examples_of(site, "val").inputs if site.member.trains else None
    answers = prediction.ask_all(
        site, prediction.model_ids(site), images, pad_to=site.member.held_out, inputs=inputs
    )
    ValidationAnswers(images, answers).save(site.folder)
    return answers


def score_test_split(site: Site) -> dict[str, np.ndarray]:
    """Save every model's exact results at the site, and return the probabilities that a release may count.

    The adapted model is never among those. `ALONE` is there only where no ε is claimed or, in an ensemble, as
    the hospital's own member, which is private.
    """
    plan, test = site.plan, site.catalogue.split("test")
    outcome = prediction.record_outcome(site)
    inputs = examples_of(site, "test").inputs if site.member.trains else None
    members = prediction.ask_all(
        site, outcome.models, test.images, weights=outcome.weights, pad_to=site.member.held_out, inputs=inputs
    )
    shared = members.mixed(outcome.weights)
    releasable = {FEDERATED: shared, BALANCED: prediction.balance(site, outcome, shared)}
    kept, is_ensemble = dict(releasable), plan.settings.kind == "ensemble"
    compares = plan.settings.report.baseline and site.member.trains
    if compares:
        kept |= _own_probabilities(site, members)
        if is_ensemble:
            kept[OWN] = releasable[ALONE] = members.probabilities[plan.groups.index(site.group)]
        elif ALONE in kept and not plan.settings.privacy.enabled:
            releasable[ALONE] = kept[ALONE]
    Scored(
        test.labels,
        test.patients,
        own_models.training_counts(site),
        kept,
        members=members if is_ensemble else None,
        noise=_noise_in_logits(site, shared) if compares and not is_ensemble else None,
    ).save(site.folder)
    return releasable


def _own_probabilities(site: Site, members: Answers) -> dict[str, np.ndarray]:
    """The test images by `alone` and `adapted`. Nothing that goes wrong here may show outside the site."""
    images, inputs = site.catalogue.split("test").images, examples_of(site, "test").inputs
    # Without its validation answers, adapting would mean further queries to the other hospitals.
    can_adapt = not model_choice.asks_others(site, ADAPTED) or ValidationAnswers.load(site.folder)
    if not len(site.catalogue.split("train")):
        return {}
    try:
        found: dict[str, np.ndarray] = {
            ALONE: model_choice.probabilities_of(site, ALONE, images, inputs=inputs)
        }
        if can_adapt:
            found[ADAPTED] = model_choice.probabilities_of(
                site, ADAPTED, images, inputs=inputs, members=members, alone=found[ALONE]
            )
        require_finite(np.array(list(found.values())))
        return found
    except (RangeError, np.linalg.LinAlgError) as error:
        site.home.log("no baseline", study=site.plan.study_id, reason=str(error))
        return {}


def _noise_in_logits(site: Site, probabilities: np.ndarray) -> np.ndarray | None:
    """How other draws of the privacy noise might change the test logits. Known only for a linear head."""
    plan, settings = site.plan, site.plan.settings
    if (noised := training_round(plan, site.group).noised_steps()) is None:
        return None
    steps, deviation = noised
    model = own_models.classifier_of(site, own_models.shared_model(site))
    train, test = examples_of(site, "train"), examples_of(site, "test")
    if not network.is_linear(model) or not len(train.labels) or not len(test.labels):
        return None
    return noise.logit_changes(
        network.last_features(model, train).features,
        network.last_features(model, test).features,
        outputs=plan.task.outputs,
        curvature=float(np.mean(probabilities * (1 - probabilities))),
        steps=steps,
        momentum=settings.training.momentum,
        noise=deviation,
    )
