"""The group's model as a site reads it from a version, and as it keeps it once the study is over."""

import math
from dataclasses import dataclass, field, fields, replace
from functools import lru_cache
from pathlib import Path
from typing import Self

import numpy as np
import safetensors.numpy

from clients.keyring import Keyring
from fedward_core import recipe
from fedward_core.dp.schedule import STATISTICS_ROUND
from fedward_core.encoding import Encoding, weight_of
from fedward_core.errors import StudyError
from fedward_core.files import write_atomically
from fedward_core.models.classifier import Classifier, build
from fedward_core.plan import Plan
from fedward_core.schema import Schema
from fedward_core.settings import ModelSettings
from fedward_core.versions import Aggregate


def _empty() -> np.ndarray:
    return np.zeros(0, np.float32)


@dataclass(frozen=True)
class State:
    """Float32 vectors that every site derives bit for bit alike. One that is not in use is empty."""

    weights: np.ndarray = field(default_factory=_empty)
    velocity: np.ndarray = field(default_factory=_empty)
    centre: np.ndarray = field(default_factory=_empty)
    priors: np.ndarray = field(default_factory=_empty)

    def to_bytes(self) -> bytes:
        return safetensors.numpy.save({part.name: getattr(self, part.name) for part in fields(self)})

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        return cls(**safetensors.numpy.load(content))

    def load_into(self, model: Classifier) -> Classifier:
        model.load_vector(self.weights)
        if model.settings.centre:
            model.set_centre(self.centre if len(self.centre) else np.zeros(model.input_shape, np.float32))
        return model


class Blueprint(Schema):
    """All that it takes to build a group's untrained model."""

    model: ModelSettings
    classes: tuple[str, ...]
    seed: int
    frozen_statistics: bool

    @classmethod
    def of(cls, plan: Plan, group: str) -> Self:
        settings = plan.settings
        frozen = settings.privacy.enabled or bool(settings.privacy.site_level)
        return cls(
            model=plan.model_of(group),
            classes=settings.classes,
            seed=settings.seed,
            frozen_statistics=frozen or settings.training.exchange == "gradients",
        )

    def build(self, weights: Path) -> Classifier:
        return build(
            self.model,
            len(self.classes),
            self.seed,
            private_training=self.frozen_statistics,
            weights_folder=weights,
        )


class Provenance(Schema):
    format: int = 1
    blueprint: Blueprint
    study: str
    epsilon: float | None
    delta: float | None
    """Summed over this study and those it continued from. None if one of them had no patient privacy."""


@dataclass(frozen=True)
class FinishedModel:
    """A version in the clear, under `models/` in a home, where later studies find it by its id."""

    provenance: Provenance
    state: State

    def save(self, home: Path, model_id: str) -> None:
        path = _path(home, model_id)
        write_atomically(path.with_suffix(".safetensors"), replace(self.state, velocity=_empty()).to_bytes())
        write_atomically(path, self.provenance.model_dump_json(indent=2))

    @classmethod
    def load(cls, home: Path, model_id: str) -> Self:
        path = _path(home, model_id)
        if not path.exists():
            raise StudyError(
                f"{path} is missing. Copy it, and the .safetensors beside it, from a site of the group that made it."
            )
        state = State.from_bytes(path.with_suffix(".safetensors").read_bytes())
        return cls(Provenance.model_validate_json(path.read_bytes()), state)

    def classifier(self, weights: Path) -> Classifier:
        return self.state.load_into(self.provenance.blueprint.build(weights))


def advance(plan: Plan, version: Aggregate, *, keyring: Keyring, start: State, statistics: int) -> State:
    """Decrypt a version and take the round's step. `start` is the state before any round."""
    terms, training = version.terms, plan.settings.training
    training_weights = terms.round != STATISTICS_ROUND and training.exchange == "weights"
    if plan.settings.encryption.enabled:
        key = keyring[terms.key_epoch]
        before = State.from_bytes(key.unlock(version.carry, terms.model_dump_json().encode()))
        total = Encoding.of(plan, terms, version.length).dequantise(
            key.bfv.decrypt(version.payload), statistics=statistics if training_weights else 0
        )
    else:
        before, total = State.from_bytes(version.carry), np.frombuffer(version.payload, "<f4")
    if terms.round == STATISTICS_ROUND:
        priors, centre = recipe.read_statistics(plan, total, sites=len(version.contributors))
        # A continued head was trained around its old centre.
        return replace(start, priors=priors, centre=start.centre if len(start.centre) else centre)
    # Dividing by those who answered keeps the average right when some did not.
    mean = (total / math.fsum(weight_of(plan, plan.member(site)) for site in version.contributors)).astype(
        "f4"
    )
    if training_weights:
        return replace(before, weights=start.weights + mean)
    return descend(plan, before, mean, recipe.step_size(plan, terms.group, terms.round))


def descend(plan: Plan, state: State, gradient: np.ndarray, step: float) -> State:
    """One step of SGD with momentum."""
    momentum = np.float32(plan.settings.training.momentum)
    velocity = momentum * state.velocity + gradient if len(state.velocity) else gradient
    return replace(state, weights=state.weights - np.float32(step) * velocity, velocity=velocity)


def carry_of(plan: Plan, state: State) -> bytes:
    """What `advance` needs besides the round's sum. Averaged weights replace the old ones whole."""
    averaged = plan.settings.training.exchange == "weights"
    return (replace(state, weights=_empty()) if averaged else state).to_bytes()


@lru_cache(maxsize=10)
def working_model(blueprint: Blueprint, weights: Path) -> tuple[Classifier, State]:
    """A model to load states into, and its untrained state. Handlers in one process take turns with it."""
    model = blueprint.build(weights)
    return model, State(weights=model.vector())


def _path(home: Path, model_id: str) -> Path:
    return home / "models" / f"{bytes.fromhex(model_id).hex()}.json"
