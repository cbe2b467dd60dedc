"""The models that a site fits for itself: `alone`, and `adapted`, which starts from the shared model.

They see the site's images without noise, so they are not private. They cost no ε because nothing about them
leaves: they have no id on the ledger, and lie outside `models/`, the only folder from which a site serves.
"""

import hashlib
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from clients.global_model import Blueprint, FinishedModel, Provenance, State
from clients.local_data import examples_of, model_of
from clients.results import Outcome
from clients.site import Site
from fedward_core.errors import StudyError
from fedward_core.files import write_atomically
from fedward_core.fitting import network
from fedward_core.fitting.ridge import LinearLayer, Refitter
from fedward_core.models.classifier import Classifier
from fedward_core.summary import ADAPTED, ALONE


def own_model(site: Site, name: str) -> FinishedModel:
    """`ALONE`, or a joint study's `ADAPTED`. It is fitted now if the site lacks it, or has since dropped images."""
    path = path_for(site, name)
    if not path.exists():
        for each, model in _fit(site).items():
            write_atomically(path_for(site, each).with_suffix(".safetensors"), model.state.to_bytes())
            write_atomically(path_for(site, each), model.provenance.model_dump_json(indent=2))
            for stale in path.parent.glob(f"{each}-*"):
                if stale.stem != path_for(site, each).stem:
                    stale.unlink()
    state = State.load(path.with_suffix(".safetensors"))
    return FinishedModel(Provenance.model_validate_json(path.read_bytes()), state)


def shared_model(site: Site) -> FinishedModel:
    """The finished model of the site's group."""
    return FinishedModel.load(
        site.home.folder, Outcome.require(site.folder, site.member.name).models[site.group]
    )


def classifier_of(site: Site, model: FinishedModel) -> Classifier:
    """`model`, ready to answer. It may be the site's one working model, so use it before loading another."""
    if model.provenance.blueprint == Blueprint.of(site.plan, site.group):
        return model.state.load_into(model_of(site))
    return model.classifier(site.home.weights)


def training_counts(site: Site) -> np.ndarray:
    """The task's counts of the labels of the site's training images."""
    labels = site.catalogue.split("train").labels
    return site.plan.task.count_labels(labels, np.ones(len(labels)))


def _fit(site: Site) -> dict[str, FinishedModel]:
    if not site.member.trains or not len(site.catalogue.split("train")):
        raise StudyError(f"{site.member.name} has no training images, so it has only the shared model.")
    shared, settings = shared_model(site), site.plan.settings
    model = classifier_of(site, shared)
    if network.is_linear(model):  # Both read the same features, so they share most of the work.
        refitter = _refitter(site, model, unseen=True)
        layers = {ALONE: refitter.alone()}
        if settings.kind == "joint":
            layers[ADAPTED] = refitter.adapted(network.last_layer(model))
        return {name: _with_layer(site, shared, model, layer) for name, layer in layers.items()}

    def alone(refitter: Refitter, _: LinearLayer) -> LinearLayer:
        return refitter.alone()

    # The hospital's own model saw no other's images.
    if settings.kind == "ensemble" and model.backbone is None:
        return {ALONE: _tuned(site, shared, alone, train=settings.ensemble.retrain_alone)}
    models = {ALONE: _tuned(site, _untrained(site), alone, train=True, unseen=True)}
    if settings.kind == "joint":
        models[ADAPTED] = _tuned(site, shared, Refitter.adapted, train=True)
    return models


def _untrained(site: Site) -> FinishedModel:
    """Where a site would start by itself: free to learn BatchNorm statistics, and linear on frozen features."""
    planned = Blueprint.of(site.plan, site.group)
    settings = planned.model
    if settings.train == "head":
        settings = settings.model_copy(update={"head": "linear"})
    blueprint = planned.model_copy(update={"model": settings, "frozen_statistics": False})
    return _finished(site, blueprint, State(weights=blueprint.build(site.home.weights).vector()))


def _tuned(
    site: Site,
    start: FinishedModel,
    fit: Callable[[Refitter, LinearLayer], LinearLayer],
    *,
    train: bool,
    unseen: bool = False,
) -> FinishedModel:
    """`start` with its last layer refitted by `fit` or, if that validates better, trained further first."""
    settings, val = site.plan.settings, examples_of(site, "val")
    model = classifier_of(site, start)

    def refitted(*, unseen: bool) -> tuple[float, FinishedModel]:
        refitter = _refitter(site, model, unseen=unseen)
        layer = fit(refitter, network.last_layer(model))
        probabilities = model.task.probabilities(layer.logits(refitter.val.features))
        return network.mean_loss(model.task, probabilities, val.labels), _with_layer(
            site, start, model, layer
        )

    loss, best = refitted(unseen=unseen)
    if train and not network.is_linear(model):
        epochs = settings.rounds * settings.training.local_epochs
        start.state.load_into(model)
        network.train_further(model, examples_of(site, "train"), val, settings.training, epochs=epochs)
        trained_loss, trained = refitted(unseen=False)
        if trained_loss < loss or len(val.labels) < network.FEWEST_TO_VALIDATE:
            return trained
    return best


def _refitter(site: Site, model: Classifier, *, unseen: bool) -> Refitter:
    train = network.last_features(model, examples_of(site, "train"))
    return Refitter(model.task, train, network.last_features(model, examples_of(site, "val")), unseen=unseen)


def _with_layer(site: Site, start: FinishedModel, model: Classifier, layer: LinearLayer) -> FinishedModel:
    network.set_last_layer(model, layer)
    return _finished(site, start.provenance.blueprint, replace(start.state, weights=model.vector()))


def _finished(site: Site, blueprint: Blueprint, state: State) -> FinishedModel:
    priors = site.plan.task.read_counts(training_counts(site), floor=0.5)[0].astype(np.float32)
    provenance = Provenance(blueprint=blueprint, study=site.plan.study_id, epsilon=None, delta=None)
    return FinishedModel(provenance, replace(state, priors=priors))


def path_for(site: Site, name: str) -> Path:
    """Where the site keeps a fit. The name follows its images, so a patient who withdraws leaves the fit too."""
    return site.files.own_models / f"{name}-{images_digest(site)}.json"


def images_digest(site: Site) -> str:
    """It changes when the site drops a training or validation image."""
    images = "\n".join(record.image for record in site.catalogue.records if record.split != "test")
    return hashlib.sha256(images.encode(errors="surrogateescape")).hexdigest()[:16]
