"""What a run's files claim, held against the ledger's history. Each check yields its faults."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, Self

import numpy as np
from pydantic import BaseModel, ValidationError

from contracts.history import History
from contracts.terms import millionths, seat_of
from fedward_core.dp.schedule import Schedule
from fedward_core.errors import IntegrityError
from fedward_core.store import Store


class _Privacy(BaseModel):
    epsilon: float | None = None
    delta: float | None = None


class _Ensemble(BaseModel):
    weights: dict[str, float] | None = None


class Summary(BaseModel):
    """The keys of `summary.json` that the ledger can confirm."""

    status: Literal["completed", "failed"]
    rounds_completed: int
    privacy: _Privacy
    ensemble: _Ensemble | None = None

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            return cls.model_validate_json(path.read_bytes())
        except (OSError, ValidationError):
            raise IntegrityError(f"{path} is missing, or was altered so that it cannot be read.") from None


def members(history: History) -> Iterator[str]:
    plan = history.plan
    planned = {site.name: seat_of(plan, site) for site in plan.members}
    for name, (address, *terms) in history.invited.items():
        if planned.get(name) != (address.lower(), *terms):
            yield f"{name} was admitted on terms that plan.json lacks. It was altered or is out of date."


def stored_models(history: History, store: Store) -> Iterator[str]:
    keep = history.plan.settings.ledger.keep_versions
    checked = set()
    for group in history.plan.groups:
        versions = history.versions(group)
        for version in versions:
            if not version.pruned or store.path(version.digest).exists():
                checked.add(version.digest)
                try:
                    store.get(version.digest)
                except IntegrityError as error:
                    yield f"The stored model of {group}, round {version.round}: {error}"
        if early := [version.round for version in versions[-keep:] if version.pruned]:
            yield f"The models of {group}, rounds {early}, were pruned against ledger.keep_versions={keep}."
        finished = history.published_model(group)
        if finished and versions and not any(each.final and each.digest == finished for each in versions):
            yield f"The published model of {group} is not one of its final versions."
        if finished and history.plan.settings.ensemble.brought.get(group, finished) != finished:
            yield f"The published model of {group} is not the one that the plan says it brings."
    for path in sorted(store.folder.glob("*")):
        if path.name not in checked and re.fullmatch("[0-9a-f]{64}", path.name):
            try:
                store.get(path.name)
            except IntegrityError as error:
                yield f"A stored model: {error}"


def weights(history: History) -> Iterator[str]:
    if (final := history.final_weights()) is None:
        return
    grid, counts = Schedule(history.plan).grid, history.counts()
    if not final.sites or any(np.shape(counts.get(site, ())) != grid.shape for site in final.sites):
        yield "The ensemble weights rest on no counts, or on counts that do not fit the plan's grid."
    elif (chosen := grid.choose([counts[site] for site in final.sites])) != final.weights:
        yield f"The ensemble weights {final.weights} are not what the published counts choose, {chosen}."


def reported_weights(history: History, summary: Summary) -> Iterator[str]:
    final = history.final_weights()
    agreed = final and dict(zip(history.plan.groups, final.weights, strict=True))
    reported = (summary.ensemble and summary.ensemble.weights) or None
    if reported != agreed and (reported or summary.status == "completed"):
        yield f"summary.json gives the ensemble weights as {reported}, but the ledger has {agreed}."


def spending(history: History) -> Iterator[str]:
    privacy = history.plan.settings.privacy
    if privacy.enabled:
        for site in history.unprotected():
            yield f"{site} recorded a release without privacy, against the plan."
        for site, spent in history.epsilons().items():
            if millionths(spent) > millionths(privacy.epsilon):
                yield f"{site} recorded ε = {spent}, over the plan's {privacy.epsilon}."


def reported_epsilon(history: History, summary: Summary) -> Iterator[str]:
    privacy, reported = history.plan.settings.privacy, summary.privacy
    most = max(history.epsilons().values(), default=0.0)
    if not privacy.enabled:
        if reported.epsilon is not None:
            yield f"summary.json gives ε (privacy.epsilon) as {reported.epsilon}, but privacy was off."
        return
    claimed = reported.epsilon or 0.0
    if not 0 <= claimed < 1e9 or millionths(claimed) != millionths(most):
        yield f"summary.json gives ε (privacy.epsilon) as {reported.epsilon}, but sites recorded {most}."
    if reported.delta != privacy.delta and (reported.delta or most):
        yield f"summary.json gives δ (privacy.delta) as {reported.delta}, but the plan has {privacy.delta}."


def reported_rounds(history: History, summary: Summary) -> Iterator[str]:
    finals = [history.latest_final(group) for group in history.plan.training_groups]
    rounds = min((final.round if final else 0 for final in finals), default=0)
    if summary.rounds_completed != rounds:
        yield f"summary.json gives rounds_completed as {summary.rounds_completed}; the ledger has {rounds}."
    if summary.status == "completed":
        for group in history.plan.groups:
            if not (history.latest_final(group) or history.published_model(group)):
                yield f"summary.json says the study completed, but {group} has no final model."


def reported_end(history: History, summary: Summary) -> Iterator[str]:
    if summary.status != "completed":
        return
    if not history.closed:
        yield "summary.json says the study completed, but no record closes it: the chain's end is cut off."
    if history.plan.settings.kind == "ensemble" and history.final_weights() is None:
        yield "summary.json says the study completed, but no ensemble weights are final."
