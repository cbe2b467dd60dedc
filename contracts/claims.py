"""What a run's files claim, held against the ledger's history. Each check yields its faults."""

import re
from collections.abc import Collection, Iterator
from pathlib import Path

import numpy as np

from contracts.history import History
from contracts.terms import millionths, seat_of
from fedward_core.dp.schedule import Schedule
from fedward_core.errors import IntegrityError
from fedward_core.store import Store
from fedward_core.summary import Privacy, Summary


def load_summary(path: Path) -> Summary:
    """The summary as its writer's own schema reads it, so that an unknown key is a fault too."""
    try:
        return Summary.model_validate_json(path.read_bytes())
    except OSError, ValueError:
        raise IntegrityError(f"{path} is missing, or was altered so that it cannot be read.") from None


def members(history: History) -> Iterator[str]:
    """Each admitted site has the seat that the plan gives it."""
    plan = history.plan
    planned = {site.name: seat_of(plan, site) for site in plan.members}
    for name, (address, *terms) in history.invited.items():
        if planned.get(name) != (address.lower(), *terms):
            yield f"{name} was admitted on terms that plan.json lacks. It was altered or is out of date."


def contributors(history: History) -> Iterator[str]:
    """Version 1 of the contract accepts a model with too few contributors, so the audit counts them."""
    plan = history.plan
    hospital_of = {site.name: site.hospital for site in plan.members}
    for group in plan.groups:
        for version in history.versions(group):
            sites = len(version.contributors)
            hospitals = len({hospital_of.get(site) for site in version.contributors})
            if sites < plan.settings.training.min_sites or hospitals < plan.min_hospitals:
                yield (
                    f"The model of {group}, round {version.round}, has too few contributors. It needs "
                    f"{plan.settings.training.min_sites} sites at {plan.min_hospitals} hospitals, "
                    f"and lists {sites} at {hospitals}."
                )


def published_models(history: History, unseen: Collection[str]) -> Iterator[str]:
    """`unseen` names the groups whose training is on a chain that the audit does not have."""
    for group in history.plan.groups:
        if (finished := history.published_model(group)) is None:
            continue
        if brought := history.plan.settings.ensemble.brought.get(group):
            if finished != brought:
                yield f"The published model of {group} is not the one that the plan says it brings."
        elif group not in unseen and finished not in {
            each.digest for each in history.versions(group) if each.final
        }:
            yield f"The published model of {group} is not one of its final versions."


def stored_models(history: History, store: Store) -> Iterator[str]:
    """The store holds each kept version unchanged, and pruning kept as many as the plan says."""
    keep = history.plan.settings.ledger.keep_versions
    checked = set()
    for group in history.plan.groups:
        versions = history.versions(group)
        for version in versions:
            if version.kept or store.path(version.digest).exists():
                checked.add(version.digest)
                try:
                    store.get(version.digest)
                except IntegrityError as error:
                    yield f"The stored model of {group}, round {version.round}: {error}"
        if early := [version.round for version in versions[-keep:] if version.pruned and not version.refused]:
            yield f"The models of {group}, rounds {early}, were pruned against ledger.keep_versions={keep}."
    for path in sorted(store.folder.glob("*")):
        if path.name not in checked and re.fullmatch("[0-9a-f]{64}", path.name):
            try:
                store.get(path.name)
            except IntegrityError as error:
                yield f"A stored model: {error}"


def weights(history: History) -> Iterator[str]:
    """The agreed ensemble weights are those that the published counts choose."""
    if (final := history.final_weights()) is None:
        return
    grid = Schedule(history.plan).grid
    counts = history.counts()
    if not final.sites or any(np.shape(counts.get(site, ())) != grid.shape for site in final.sites):
        yield "The ensemble weights rest on no counts, or on counts that do not fit the plan's grid."
    elif (chosen := grid.choose([counts[site] for site in final.sites])) != final.weights:
        yield f"The ensemble weights {final.weights} are not what the published counts choose, {chosen}."


def reported_study(history: History, summary: Summary) -> Iterator[str]:
    """The study's id, and each term of the guarantee that follows from the plan alone."""
    plan = history.plan
    if summary.study != plan.study_id:
        yield f"summary.json gives the study as {summary.study:.64}, but the ledger's is {plan.study_id}."
    planned = Privacy.of(plan, 0.0).model_dump()
    for key, reported in summary.privacy.model_dump(
        exclude_unset=True, exclude={"epsilon", "unit_source"}
    ).items():
        if reported != planned[key]:
            yield f"summary.json gives privacy.{key} as {reported}, but the plan has {planned[key]}."
    if plan.rehearsal and summary.test and not summary.generated_data:
        yield "summary.json gives generated_data as false, but the plan is a rehearsal on generated images."


def reported_models(history: History, summary: Summary) -> Iterator[str]:
    """A study that failed may leave out a published model. None may name one that was not published."""
    published = {group: model for group in history.plan.groups if (model := history.published_model(group))}
    complete = summary.models == published or summary.status == "failed"
    if not complete or not summary.models.items() <= published.items():
        yield f"summary.json gives the models as {summary.models}, but the sites published {published}."


def reported_weights(history: History, summary: Summary) -> Iterator[str]:
    """The summary's ensemble weights are the agreed ones."""
    final = history.final_weights()
    agreed = final and dict(zip(history.plan.groups, final.weights, strict=True))
    reported = (summary.ensemble and summary.ensemble.weights) or None
    if reported != agreed and (reported or summary.status == "completed"):
        yield f"summary.json gives the ensemble weights as {reported}, but the ledger has {agreed}."


def spending(history: History) -> Iterator[str]:
    """No site recorded more than the plan's ε."""
    privacy = history.plan.settings.privacy
    if privacy.enabled:
        for site in history.unprotected():
            yield f"{site} recorded a release without privacy, against the plan."
        for site, spent in history.epsilons().items():
            if millionths(spent) > millionths(privacy.epsilon):
                yield f"{site} recorded ε = {spent}, over the plan's {privacy.epsilon}."


def reported_epsilon(history: History, summary: Summary) -> Iterator[str]:
    """The summary's ε is the most that any site recorded."""
    privacy = history.plan.settings.privacy
    reported = summary.privacy
    most = max(history.epsilons().values(), default=0.0)
    if not privacy.enabled:
        if reported.epsilon is not None:
            yield f"summary.json gives ε (privacy.epsilon) as {reported.epsilon}, but privacy was off."
        return
    claimed = reported.epsilon or 0.0
    if not 0 <= claimed < 1e9 or millionths(claimed) != millionths(most):
        yield f"summary.json gives ε (privacy.epsilon) as {reported.epsilon}, but sites recorded {most}."


def reported_rounds(history: History, summary: Summary) -> Iterator[str]:
    """The summary's last round is the last that is final in every group."""
    finals = [history.latest_final(group) for group in history.plan.training_groups]
    rounds = min((final.round if final else 0 for final in finals), default=0)
    if summary.rounds_completed != rounds:
        yield f"summary.json gives rounds_completed as {summary.rounds_completed}; the ledger has {rounds}."
    if summary.status == "completed":
        for group in history.plan.groups:
            if not (history.latest_final(group) or history.published_model(group)):
                yield f"summary.json says the study completed, but {group} has no final model."


def reported_end(history: History, summary: Summary) -> Iterator[str]:
    """A study that the summary calls completed was closed on the ledger, with its results final."""
    if summary.status != "completed":
        return
    if summary.error is not None:
        yield "summary.json says the study completed, but also gives an error."
    if not history.closed:
        yield "summary.json says the study completed, but no record closes it: the chain's end is cut off."
    if history.plan.settings.kind == "ensemble" and history.final_weights() is None:
        yield "summary.json says the study completed, but no ensemble weights are final."
