"""A site acts on a model version only once it has checked it against the ledger, and checked the sum inside."""

from contextlib import suppress
from dataclasses import dataclass, replace

from clients.global_model import Blueprint, FinishedModel, Provenance, advance
from clients.local_data import earlier_model, model_of, start_of
from clients.refusals import Refusals
from clients.site import Site
from contracts.ledger import Version
from fedward_core.aggregation import aggregation_of
from fedward_core.errors import BadSumError, IntegrityError, LedgerError
from fedward_core.rounds import kind_of, training_round
from fedward_core.rounds.state import State
from fedward_core.store import digest_of
from fedward_core.versions import MOST_REFUSED_SUMS, Aggregate, events_before

BEFORE_ANY_ROUND = -1


@dataclass(frozen=True)
class Verified:
    digest: str
    round: int
    state: State


def read(site: Site, content: bytes | None) -> Verified:
    """Check a version and decrypt it. None is the start. A bad sum is refused on the ledger, and raises."""
    refusals = Refusals.load(site.files.refusals_file)
    if content is None:
        version = Verified(site.plan.study_id, BEFORE_ANY_ROUND, start_of(site))
    else:
        version = _checked(site, content, refusals)
    if len(refusals.rounds) >= MOST_REFUSED_SUMS:
        raise BadSumError(f"The site has refused {len(refusals.rounds)} sums, and takes no further part.")
    # The next sum is compared only with what a round carries, and the weights may be large.
    site.memory[Verified] = replace(
        version, state=training_round(site.plan, site.group).carried(version.state)
    )
    return version


def require_current_key(site: Site, epoch: int, removed: frozenset[str]) -> None:
    """Refuse a group key that a former member holds, or that a refused sum may have probed."""
    departures, refusals = events_before(epoch)
    if departures != len(removed) or refusals < len(Refusals.load(site.files.refusals_file).rounds):
        raise LedgerError("The coordinator names a group key that is out of date.")


def decrypt(site: Site, version: Aggregate) -> State:
    return advance(site.plan, version, keys=site.keyring, start=start_of(site), model=model_of(site))


def _checked(site: Site, content: bytes, refusals: Refusals) -> Verified:
    version, digest = Aggregate.from_bytes(content), digest_of(content)
    round_ = version.terms.round
    recorded = site.ledger.model(site.group, round_)
    if recorded is None or recorded.digest != digest:
        raise IntegrityError(
            f"The coordinator sent {digest[:12]} as round {round_}, but the ledger has "
            f"{recorded.digest[:12] if recorded else 'nothing'}. Tell the other hospitals."
        )
    try:
        if digest in refusals.rounds or recorded.refused or len(refusals.rounds) >= MOST_REFUSED_SUMS:
            raise IntegrityError("It, or too many before it, were refused already.")
        if events_before(version.terms.key_epoch)[1] < refusals.before(round_):
            raise IntegrityError("It is under a group key that a refused sum has ended.")
        _require_listed_parts(site, version, recorded)
        _require_known_start(site, version)
        return Verified(digest, round_, decrypt(site, version))
    except IntegrityError as error:
        refusals.add(site.files.refusals_file, digest, round_)
        if site.member.trains:
            # Others may have settled it either way. The site's own refusal stands.
            with suppress(LedgerError):
                site.ledger.refuse(site.group, round_, digest)
        raise BadSumError(f"The sum of round {round_} is refused. {error}") from None


def _require_listed_parts(site: Site, version: Aggregate, recorded: Version) -> None:
    plan, terms, contributors = site.plan, version.terms, sorted(version.contributors)
    if (terms.study, terms.group, terms.parent) != (plan.study_id, site.group, recorded.parent):
        raise IntegrityError("It names another study, group or parent than the ledger does.")
    if contributors != sorted(recorded.contributors):
        raise IntegrityError("It names other contributors than the ledger does.")
    if aggregation_of(plan).fixes_members and contributors != list(terms.members):
        raise IntegrityError("It lacks some of its round's members.")
    if (hospitals := len({plan.member(name).hospital for name in contributors})) < plan.min_hospitals:
        raise IntegrityError(f"It has {hospitals} hospitals, and the plan demands {plan.min_hospitals}.")


def _require_known_start(site: Site, version: Aggregate) -> None:
    """Any member can lock a starting state. A site that still has the parent in memory compares the two."""
    terms, parent = version.terms, site.memory.get(Verified)
    if parent is not None and parent.digest == terms.parent:
        carried = aggregation_of(site.plan).unlock(version.carry, terms, keys=site.keyring)
        if carried != kind_of(site.plan, terms).carried(parent.state).to_bytes():
            raise IntegrityError("It began from another state than its parent's.")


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
