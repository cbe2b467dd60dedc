"""Keeping the store to the plan's latest versions, with each pruning on the ledger."""

from contracts.ledger import Version
from strategies.study import Study


def prune(study: Study, kept: list[Version]) -> list[Version]:
    """Return what is left of a group's versions. Pruning comes in batches, as each is one record."""
    settings, newest = study.plan.settings, kept[-1]
    keep = max(settings.ledger.keep_versions, 2)  # The newest is not final yet, so its parent stays.
    if len(kept) < (keep + 1 if newest.round == settings.rounds else 2 * keep):
        return kept
    study.ledger.prune(newest.group, [version.round for version in kept[:-keep]])
    for version in kept[:-keep]:
        study.store.remove(version.digest)
    return kept[-keep:]


def sweep(study: Study) -> None:
    """After a crash, delete what the ledger does not list: a round made anew must not exist with two noises."""
    versions = (version for group in study.plan.groups for version in study.ledger.versions(group))
    study.store.keep_only({version.digest for version in versions if not version.pruned})
