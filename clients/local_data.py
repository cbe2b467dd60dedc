"""A site's models and images. Each site loads its own, once, and keeps them in its memory."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from clients.global_model import Blueprint, FinishedModel
from clients.site import Site
from fedward_core.data.catalogue import Split
from fedward_core.errors import PolicyError
from fedward_core.models.classifier import Classifier
from fedward_core.mpc.classifiers import front_of
from fedward_core.rounds.base import Trainer
from fedward_core.rounds.state import State
from fedward_core.training.inputs import Examples, Inputs


def model_of(site: Site) -> Classifier:
    """The architecture of the site's group. Load a state into it before use."""
    return _built(site)[0]


def asked_model_of(site: Site, group: str) -> tuple[Classifier, Callable[[np.ndarray], np.ndarray]]:
    """What it takes to query another group's model: how it reads images, and its public first layers."""
    blueprint = Blueprint.of(site.plan, group)

    def build() -> tuple[Classifier, Callable[[np.ndarray], np.ndarray]]:
        own = site.plan.group_of(site.member)
        if own and blueprint == Blueprint.of(site.plan, own):
            return model_of(site), front_of(model_of(site))
        model = blueprint.build(site.home.weights)
        front = front_of(model)
        model.private.to("meta")  # The rest runs at its owner, so its untrained weights are freed.
        return model, front

    return site.remember((asked_model_of, blueprint), build)


def start_of(site: Site) -> State:
    """The group's state before any round."""

    def load() -> State:
        untrained, earlier = _built(site)[1], earlier_model(site)
        return untrained if earlier is None else replace(earlier.state, velocity=untrained.velocity)

    return site.remember(start_of, load)


def trainer_of(site: Site) -> Trainer:
    return Trainer(site.member, model_of(site), examples_of(site, "train"), start_of(site))


def earlier_model(site: Site) -> FinishedModel | None:
    """The finished model that the plan has this site's group bring or continue from, if it names one."""
    settings = site.plan.settings
    brought = settings.ensemble.brought.get(site.group)
    model_id = brought or settings.start_from.get(site.group)
    if model_id is None:
        return None
    earlier = FinishedModel.load(site.home.folder, model_id)
    made, needed = earlier.provenance.blueprint, Blueprint.of(site.plan, site.group)
    if settings.privacy.enabled and earlier.provenance.epsilon is None:
        raise PolicyError(
            f"Model {model_id[:12]} was trained without patient privacy, so the plan's ε would not cover it."
        )
    if brought:  # It is used as it is, so only what others need in order to query it must agree.
        made = made.model_copy(update={"frozen_statistics": needed.frozen_statistics})
    # These change how some files are read or augmented, and not what the weights mean.
    reading: dict[str, object] = {"decoding": needed.model.decoding, "upright": needed.model.upright}
    # A model of fedward 0.1 has no pin, and a newer revision may hold the same weights.
    pins = made.model.pin, needed.model.pin
    same_weights = pins[0] is None or (
        pins[1] and (pins[0].sha256, pins[0].config) == (pins[1].sha256, pins[1].config)
    )
    reading["max_volume_size"] = needed.model.max_volume_size  # It acts only through image_size.
    reading |= {"int8": needed.model.int8, "pin": pins[1] if same_weights else pins[0]}
    made = made.model_copy(update={"model": made.model.model_copy(update=reading)})
    if made != needed:
        raise PolicyError(f"Model {model_id[:12]} was made as {made}, but the plan needs {needed}.")
    return earlier


def examples_of(site: Site, split: Split) -> Examples:
    catalogue = site.catalogue

    def load() -> Examples:
        part = catalogue.split(split)
        return Examples(Inputs(model_of(site), part.images, site.home.cache), part.labels, part.patients)

    # With the length, examples that were still loading while a patient was dropped are never used afterwards.
    return site.remember((Examples, split, len(catalogue)), load)


def forget_examples(site: Site) -> None:
    """Have the site read its list of images again, because some were dropped."""
    vars(site).pop("catalogue", None)
    for key in list(site.memory):
        if isinstance(key, tuple) and key[0] is Examples:
            del site.memory[key]


def _built(site: Site) -> tuple[Classifier, State]:
    """A model to load states into, and its untrained state."""
    blueprint = Blueprint.of(site.plan, site.group)

    def build() -> tuple[Classifier, State]:
        model = blueprint.build(site.home.weights)
        return model, State(weights=model.vector())

    return site.remember(blueprint, build)
