"""What a site does on each instruction. The hooks have checked approval and registration by then."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from flwr.app import Context, Message

from clients import loading, prediction, releases, scoring, surveying, verification
from clients.local_data import earlier_model
from clients.open_sites import site_for
from clients.results import Scored
from clients.site import Site
from clients.standing import end_study
from contracts.ledger import Deployment
from fedward_core import messages
from fedward_core.aggregation import aggregation_of
from fedward_core.encoding import capacity_of
from fedward_core.errors import IntegrityError, PolicyError, StudyError
from fedward_core.messages import (
    Agree,
    Close,
    Count,
    Evaluate,
    Instruction,
    Join,
    Reply,
    ShareKeys,
    SumScores,
    Train,
)
from fedward_core.summary import ALONE
from fedward_core.versions import Aggregate


@dataclass(frozen=True)
class Answer:
    reply: Reply
    update: bytes | None = None


def handle(message: Message, context: Context) -> Message:
    site, instruction = site_for(message, context), messages.instruction_in(message, Instruction)
    is_for, handler = _HANDLERS[type(instruction)]
    if not is_for(site):
        raise PolicyError(f"The plan gives {site.member.name} no part in {instruction.MESSAGE_TYPE}.")
    answer = handler(site, instruction, messages.blob_in(message))
    return messages.answer(message, answer.reply, answer.update)


def join(site: Site, instruction: Join, _: bytes | None) -> Answer:
    site.pin_ledger(Deployment.model_validate_json(instruction.deployment))
    if site.plan.group_of(site.member):
        earlier_model(site)  # Refuse now, before any budget is spent, if it does not fit the plan.
    if site.ledger.standing(site.member.name) == "invited":
        site.ledger.register()
    # Approving an amendment was this site's decision; the vote records it.
    for member in site.plan.added:
        if site.member.trains and member != site.member and site.ledger.standing(member.name) == "unknown":
            site.ledger.vote_add(member.name)
    return Answer(_reply(site, loading=not loading.has_loaded(site)))


def share_keys(site: Site, instruction: ShareKeys, _: bytes | None) -> Answer:
    removed = site.ledger.removed(site.group)
    verification.require_current_key(site, instruction.key_epoch, removed)
    site.accept_keys(instruction.keys, removed)
    admitted = [
        member
        for member in site.plan.sites_of(site.group)
        if member.name not in removed
        and (member in site.plan.founders or site.ledger.standing(member.name) != "unknown")
    ]
    keys = site.keyring.share(instruction.key_epoch, sender=site.member, identity=site.identity, to=admitted)
    return Answer(Reply(site=site.member.name, keys=keys))


def train(site: Site, instruction: Train, parent: bytes | None) -> Answer:
    plan, terms, removed = site.plan, instruction.terms, site.ledger.removed(site.group)
    if (terms.study, terms.group, terms.capacity) != (
        plan.study_id,
        site.group,
        capacity_of(plan, site.group),
    ):
        raise IntegrityError("The round names another study, group or capacity than the plan.")
    site.accept_keys(instruction.keys, removed)
    version = None
    # The site verified the parent when it prepared its draft, so an upload may come without it.
    if parent is not None or terms.parent == plan.study_id or instruction.task != "upload":
        version = verification.read(site, parent)
        if terms.parent != version.digest or terms.round <= version.round:
            raise IntegrityError(f"Round {terms.round} does not follow from the version that came with it.")
        scoring.add_curve_point(site, version)
    verification.require_current_key(site, terms.key_epoch, removed)
    if version is None or instruction.task == "upload":
        update = releases.update(site, terms, instruction.mask_keys, version.state if version else None)
        return Answer(_reply(site), update)
    if instruction.task == "prepare":
        releases.prepare_update(site, terms.without_members(), version.state)
    else:
        verification.attest(site, version)
    return Answer(_reply(site))


def close(site: Site, instruction: Close, last: bytes | None) -> Answer:
    model_id = site.plan.settings.ensemble.brought.get(site.group)
    if model_id is None:
        site.accept_keys(instruction.keys, site.ledger.removed(site.group))
        version = verification.read(site, last)
        latest = site.ledger.latest(site.group)
        if latest is None or latest.digest != version.digest:
            raise IntegrityError("The study closes on another version than the ledger's latest.")
        scoring.add_curve_point(site, version, always=True)
        if site.plan.settings.survey and last:
            surveying.record_findings(site, Aggregate.from_bytes(last))
        else:
            verification.keep(site, version)
        verification.attest(site, version)
        model_id = version.digest
    if site.member.trains:
        site.ledger.publish_model(site.group, model_id)
    if site.plan.settings.survey:
        _finish(site)
    return Answer(_reply(site))


def count(site: Site, _: Count, __: bytes | None) -> Answer:
    counts = releases.tuning_counts(site, lambda: scoring.validation_answers(site))
    site.ledger.post_counts(counts, site.epsilon)
    return Answer(_reply(site))


def agree(site: Site, instruction: Agree, _: bytes | None) -> Answer:
    grid = site.schedule.grid
    published = {name: counts for name, counts in site.ledger.counts().items() if counts.shape == grid.shape}
    if not instruction.sites or len(set(instruction.sites) & set(published)) != len(instruction.sites):
        raise IntegrityError(
            "The coordinator names counts that are not on the ledger, or do not fit the plan."
        )
    weights = grid.choose([published[name] for name in instruction.sites])
    site.ledger.attest_weights(weights, list(prediction.model_ids(site).values()), instruction.sites)
    return Answer(_reply(site))


def evaluate(site: Site, _: Evaluate, __: bytes | None) -> Answer:
    releasable = scoring.score_test_split(site)
    if site.member.trains and site.schedule.placement.shares_noise:
        return Answer(_reply(site))
    histograms = None
    if site.member.trains:
        if not site.plan.settings.report.release_baseline:
            releasable.pop(ALONE, None)
        histograms = releases.test_histograms(site, releasable)
    _finish(site)
    return Answer(_reply(site, histograms=histograms))


def sum_scores(site: Site, instruction: SumScores, _: bytes | None) -> Answer:
    if (scored := Scored.load(site.folder)) is None:
        raise StudyError("The site has not scored the finished model yet.")
    # A patient may have been dropped since.
    is_current = len(scored.labels) == len(site.catalogue.split("test"))
    probabilities = scored.probabilities if is_current else scoring.score_test_split(site)
    part = releases.masked_test_histograms(site, probabilities, instruction.mask_keys)
    _finish(site)
    return Answer(_reply(site, masked_histograms=part))


def _finish(site: Site) -> None:
    """The site has made its last release, so it records the cost and frees what it did not spend."""
    if site.member.trains:
        site.ledger.post_epsilon(site.epsilon)
    end_study(site.home, site.plan, "finished")


def _reply(site: Site, **more: Any) -> Reply:
    masks = site.member.trains and aggregation_of(site.plan).fixes_members
    return Reply(
        site=site.member.name, epsilon=site.epsilon, mask_key=site.pairs.mask_key if masks else None, **more
    )


def _anyone(site: Site) -> bool:
    return True


def _has_model(site: Site) -> bool:
    return site.plan.group_of(site.member) is not None


def _holds_keys(site: Site) -> bool:
    return (
        site.plan.group_of(site.member) in site.plan.training_groups
        and aggregation_of(site.plan).needs_group_key
    )


def _trains(site: Site) -> bool:
    return site.member.trains and site.plan.group_of(site.member) in site.plan.training_groups


def _tunes(site: Site) -> bool:
    return site.member.trains and site.plan.settings.kind == "ensemble"


def _scores(site: Site) -> bool:
    return not site.plan.settings.survey


def _shares_noise(site: Site) -> bool:
    return site.member.trains and site.schedule.placement.shares_noise


_HANDLERS: dict[
    type[Instruction], tuple[Callable[[Site], bool], Callable[[Site, Any, bytes | None], Answer]]
] = {
    Join: (_anyone, join),
    ShareKeys: (_holds_keys, share_keys),
    Train: (_trains, train),
    Close: (_has_model, close),
    Count: (_tunes, count),
    Agree: (_tunes, agree),
    Evaluate: (_scores, evaluate),
    SumScores: (_shares_noise, sum_scores),
}
"""For each instruction, the sites that the plan gives a part in it, and what they do."""
