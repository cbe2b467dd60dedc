"""The group's model as a site reads it from a version, and as it keeps it once the study is over."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from fedward_core.aggregation import aggregation_of
from fedward_core.aggregation.base import HeldKeys
from fedward_core.encoding import Encoding
from fedward_core.errors import IntegrityError, StudyError
from fedward_core.files import write_atomically
from fedward_core.models.classifier import Classifier, build
from fedward_core.plan import Plan
from fedward_core.rounds import kind_of
from fedward_core.rounds.state import State, unused
from fedward_core.schema import Schema
from fedward_core.settings import ModelSettings
from fedward_core.versions import Aggregate, RoundTerms


class Blueprint(Schema):
    """All that it takes to build a group's untrained model."""

    model: ModelSettings
    classes: tuple[str, ...]
    seed: int
    frozen_statistics: bool
    task: str = "multiclass"

    @classmethod
    def of(cls, plan: Plan, group: str) -> Self:
        settings = plan.settings
        frozen = settings.privacy.enabled or bool(settings.privacy.site_level)
        return cls(
            model=plan.model_of(group),
            classes=settings.classes,
            seed=settings.seed,
            task=settings.task,
            frozen_statistics=frozen or not settings.round_kind.updates_statistics,
        )

    def build(self, weights: Path) -> Classifier:
        return build(
            self.model,
            len(self.classes),
            self.seed,
            private_training=self.frozen_statistics,
            weights_folder=weights,
            task=self.task,
        )


class Provenance(Schema):
    format: int = 1
    blueprint: Blueprint
    study: str
    epsilon: float | None
    delta: float | None
    """Summed over this study and those it continued from. None if one of them had no patient privacy."""

    @classmethod
    def load(cls, home: Path, model_id: str) -> Self:
        path = _path(home, model_id)
        if not path.exists():
            raise StudyError(
                f"{path} is missing. Copy it, and the .safetensors beside it, from a site of the group that made it."
            )
        return cls.model_validate_json(path.read_bytes())


@dataclass(frozen=True)
class FinishedModel:
    """A version in the clear, under `models/` in a home, where later studies find it by its id."""

    provenance: Provenance
    state: State

    def save(self, home: Path, model_id: str) -> None:
        path = _path(home, model_id)
        write_atomically(path.with_suffix(".safetensors"), replace(self.state, velocity=unused()).to_bytes())
        write_atomically(path, self.provenance.model_dump_json(indent=2))

    @classmethod
    def load(cls, home: Path, model_id: str) -> Self:
        provenance = Provenance.load(home, model_id)
        return cls(provenance, State.load(_path(home, model_id).with_suffix(".safetensors")))

    def classifier(self, weights: Path) -> Classifier:
        return self.state.load_into(self.provenance.blueprint.build(weights))


def encoding_for(
    plan: Plan, terms: RoundTerms, model: Classifier, unconfirmed: Collection[str] = ()
) -> Encoding:
    """How a round's values are encoded for `model`."""
    kind = kind_of(plan, terms)
    statistics = kind.statistics_of(model) if aggregation_of(plan).rounds_to_integers else 0
    return kind.encoding(
        terms, kind.values_of(model) + statistics, statistics=statistics, unconfirmed=unconfirmed
    )


def open_sum(plan: Plan, version: Aggregate, *, keys: HeldKeys, model: Classifier) -> np.ndarray:
    """A version's sum. Raises IntegrityError if honest sites could not have produced it, judged from the sum alone."""
    terms = version.terms
    encoding = encoding_for(plan, terms, model)
    sites = [plan.member(name) for name in version.contributors]
    if version.length != encoding.length:
        raise IntegrityError(f"It has {version.length} values, and the model needs {encoding.length}.")
    total = aggregation_of(plan).open(version.payload, encoding, terms, sites, keys=keys)
    if np.linalg.norm(total) > kind_of(plan, terms).largest_norm(terms, sites, encoding.length):
        raise IntegrityError("It is larger than its sites' clipped and noised values can add up to.")
    return total


def advance(plan: Plan, version: Aggregate, *, keys: HeldKeys, start: State, model: Classifier) -> State:
    """Open a version's sum and take the round's step. `start` is the state before any round."""
    terms, total = version.terms, open_sum(plan, version, keys=keys, model=model)
    sites = [plan.member(name) for name in version.contributors]
    carried = State.from_bytes(aggregation_of(plan).unlock(version.carry, terms, keys=keys))
    return kind_of(plan, terms).step(total, terms, sites, carried=carried, start=start)


def _path(home: Path, model_id: str) -> Path:
    return home / "models" / f"{bytes.fromhex(model_id).hex()}.json"
