"""A site trusts a model version only once the ledger shows that its whole group was sent the same one."""

from dataclasses import dataclass

from clients.global_model import Blueprint, FinishedModel, Provenance, State, advance
from clients.local_data import earlier_model, model_of, start_of
from clients.site import Site
from fedward_core.errors import IntegrityError, PolicyError
from fedward_core.store import digest_of
from fedward_core.versions import Aggregate

BEFORE_ANY_ROUND = -1


@dataclass(frozen=True)
class Verified:
    digest: str
    round: int
    state: State


def read(site: Site, content: bytes | None) -> Verified:
    """Check a version against the ledger and the site's policy, and decrypt it. None is the start."""
    if content is None:
        return Verified(site.plan.study_id, BEFORE_ANY_ROUND, start_of(site))
    version, digest = Aggregate.from_bytes(content), digest_of(content)
    recorded = site.ledger.model(site.group, version.terms.round)
    if recorded is None or recorded.digest != digest:
        raise IntegrityError(
            f"The coordinator sent {digest[:12]} as round {version.terms.round}, but the ledger has "
            f"{recorded.digest[:12] if recorded else 'nothing'}. Tell the other hospitals."
        )
    hospitals = {site.plan.member(name).hospital for name in version.contributors}
    if len(hospitals) < (fewest := site.plan.min_hospitals):
        raise PolicyError(
            f"Round {version.terms.round} has {len(hospitals)} hospitals; the plan demands {fewest}."
        )
    return Verified(digest, version.terms.round, decrypt(site, version))


def decrypt(site: Site, version: Aggregate) -> State:
    statistics = model_of(site).statistic_count
    return advance(site.plan, version, keyring=site.keyring, start=start_of(site), statistics=statistics)


def attest(site: Site, version: Verified) -> None:
    if version.round != BEFORE_ANY_ROUND and site.member.trains:
        site.ledger.attest(site.group, version.round, version.digest)


def keep(site: Site, version: Verified) -> None:
    """Save a version in the clear, with the guarantee that covers it."""
    finished(site, version.state).save(site.home.folder, version.digest)


def finished(site: Site, state: State) -> FinishedModel:
    privacy, earlier = site.plan.settings.privacy, earlier_model(site)
    epsilon = delta = None
    if privacy.enabled:
        epsilon = privacy.epsilon + ((earlier and earlier.provenance.epsilon) or 0)
        delta = privacy.delta + ((earlier and earlier.provenance.delta) or 0)
    blueprint = Blueprint.of(site.plan, site.group)
    return FinishedModel(
        Provenance(blueprint=blueprint, study=site.plan.study_id, epsilon=epsilon, delta=delta), state
    )
