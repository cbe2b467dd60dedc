"""What a site does on each instruction. The hooks have checked approval and registration by then."""

from collections.abc import Callable
from typing import Any

from flwr.app import Context, Message

from clients import prediction, releases, scoring, verification
from clients.local_data import earlier_model
from clients.site import Site, site_for
from contracts.ledger import Deployment
from fedward_core import messages
from fedward_core.errors import IntegrityError, PolicyError
from fedward_core.messages import Agree, Close, Count, Evaluate, Instruction, Join, Reply, ShareKeys, Train
from fedward_core.summary import ALONE, BALANCED, FEDERATED


def handle(message: Message, context: Context) -> Message:
    site, instruction = site_for(message, context), messages.instruction_in(message, Instruction)
    if isinstance(instruction, Train):
        update = train(site, instruction, messages.blob_in(message))
        return messages.answer(message, _reply(site), update)
    if isinstance(instruction, Close):
        return messages.answer(message, close(site, instruction, messages.blob_in(message)))
    return messages.answer(message, _HANDLERS[type(instruction)](site, instruction))


def join(site: Site, instruction: Join) -> Reply:
    site.pin_ledger(Deployment.model_validate_json(instruction.deployment))
    if site.plan.group_of(site.member):
        earlier_model(site)  # Refuse now, before any budget is spent, if it does not fit the plan.
    if site.ledger.standing(site.member.name) == "invited":
        site.ledger.register()
    # Approving an amendment was this site's decision; the vote records it.
    for member in site.plan.added:
        if site.member.trains and member != site.member and site.ledger.standing(member.name) == "unknown":
            site.ledger.vote_add(member.name)
    return _reply(site)


def share_keys(site: Site, instruction: ShareKeys) -> Reply:
    removed = site.ledger.removed(site.group)
    site.accept_keys(instruction.keys, removed)
    admitted = [
        member
        for member in site.plan.sites_of(site.group)
        if member.name not in removed
        and (member in site.plan.founders or site.ledger.standing(member.name) != "unknown")
    ]
    keys = site.keyring.share(len(removed), sender=site.member, identity=site.identity, to=admitted)
    return Reply(site=site.member.name, keys=keys)


def train(site: Site, instruction: Train, parent: bytes | None) -> bytes | None:
    terms, removed = instruction.terms, site.ledger.removed(site.group)
    if (terms.study, terms.group, terms.key_epoch) != (site.plan.study_id, site.group, len(removed)):
        raise IntegrityError("The round names another study or group, or a key that a former member holds.")
    if site.group not in site.plan.training_groups:
        raise PolicyError("The plan has this hospital bring a model, not train one.")
    site.accept_keys(instruction.keys, removed)
    version = verification.read(site, parent)
    if terms.parent != version.digest or terms.round <= version.round:
        raise IntegrityError(f"Round {terms.round} does not follow from the version that came with it.")
    scoring.add_curve_point(site, version)
    if instruction.chosen:
        return releases.update(site, terms, version.state)
    verification.attest(site, version)
    return None


def close(site: Site, instruction: Close, last: bytes | None) -> Reply:
    model_id = site.plan.settings.ensemble.brought.get(site.group)
    if model_id is None:
        site.accept_keys(instruction.keys, site.ledger.removed(site.group))
        version = verification.read(site, last)
        latest = site.ledger.latest(site.group)
        if latest is None or latest.digest != version.digest:
            raise IntegrityError("The study closes on another version than the ledger's latest.")
        scoring.add_curve_point(site, version, always=True)
        verification.keep(site, version)
        verification.attest(site, version)
        model_id = version.digest
    if site.member.trains:
        site.ledger.publish_model(site.group, model_id)
    return _reply(site)


def count(site: Site, _: Count) -> Reply:
    counts = releases.tuning_counts(site, lambda: scoring.validation_answers(site))
    site.ledger.post_counts(counts, site.epsilon)
    return _reply(site)


def agree(site: Site, instruction: Agree) -> Reply:
    published = site.ledger.counts()
    if not instruction.sites or len(set(instruction.sites) & set(published)) != len(instruction.sites):
        raise IntegrityError("The coordinator names counts that are not on the ledger.")
    weights = site.schedule.grid.choose([published[name] for name in instruction.sites])
    site.ledger.attest_weights(weights, list(prediction.model_ids(site).values()), instruction.sites)
    return _reply(site)


def evaluate(site: Site, _: Evaluate) -> Reply:
    scored = scoring.score_test_split(site)
    if not site.member.trains:
        return _reply(site)
    names = [FEDERATED, BALANCED, *([ALONE] if site.plan.settings.report.release_baseline else [])]
    names = [name for name in names if name in scored]
    histograms = releases.test_histograms(site, [scored[name] for name in names])
    site.ledger.post_epsilon(site.epsilon)
    return _reply(site, histograms=dict(zip(names, histograms.tolist(), strict=True)))


def _reply(site: Site, histograms: dict[str, list[float]] | None = None) -> Reply:
    return Reply(site=site.member.name, epsilon=site.epsilon, histograms=histograms)


_HANDLERS: dict[type[Instruction], Callable[[Site, Any], Reply]] = {
    Join: join,
    ShareKeys: share_keys,
    Count: count,
    Agree: agree,
    Evaluate: evaluate,
}
