"""Approving a plan: the only way in which a study gets a place in a site's home."""

from dataclasses import dataclass, replace

from clients.budget.accounts import Account
from clients.budget.totals import Totals
from clients.dropping import without_withdrawn_patients
from clients.home import Home
from clients.inventory import Inventory
from clients.recovery import notice_restore
from clients.standing import refuse_withdrawn, standing_of
from fedward_core.data.catalogue import Catalogue
from fedward_core.encoding import SIZE_MARGIN
from fedward_core.errors import DataError, PolicyError
from fedward_core.plan import Member, Plan
from fedward_core.unit import is_narrower


@dataclass(frozen=True)
class Review:
    """What a site found when it checked a plan that it can honour."""

    member: Member
    """The site's entry in the plan."""
    catalogue: Catalogue
    """The images that the study would use."""
    totals: Totals
    """The budget with the study's reservation."""
    inventory: Inventory


def check(home: Home, plan: Plan, catalogue: Catalogue) -> Member:
    """Refuse a plan that this site cannot honour; return the site's entry in it."""
    return review_plan(home, plan, catalogue).member


def review_plan(home: Home, plan: Plan, catalogue: Catalogue) -> Review:
    """Refuse a plan that this site cannot honour. Nothing is reserved."""
    member = _own_entry(home, plan)
    notice_restore(home, {})
    if known := home.files_of(plan.study_id).exists():
        _check_amendment(home, plan)
    else:
        _check_protections(home, plan, member)
    if not (known or plan.rehearsal):
        catalogue = without_withdrawn_patients(home, catalogue)
        catalogue = catalogue if member.trains else _within_declared(catalogue, member.held_out)
    home.settings.policy.check(plan, member, unit=catalogue.unit if catalogue else None)
    if plan.rehearsal:
        if not catalogue.generated:
            raise PolicyError("A rehearsal is not charged, so it may use only generated images.")
    else:
        _check_unit(member, catalogue)
    _check_sizes(plan, member, catalogue)
    totals = home.totals() if plan.rehearsal else _reserve(home, plan, member, catalogue, dry_run=True)
    # Last, as it is the one slow check.
    if known:
        inventory = Inventory.load(home, plan)
        if standing_of(home, plan) == "open":
            inventory.require_unchanged(catalogue)
    else:
        inventory = Inventory.take(home, plan, catalogue)
    return Review(member, catalogue, totals, inventory)


def approve(home: Home, plan: Plan, catalogue: Catalogue) -> None:
    """Reserve the study's budget and keep its plan.

    The first approval also freezes the list of images, so that no patient changes split during the study.
    """
    review = review_plan(home, plan, catalogue)
    files = home.files_of(plan.study_id)
    if not files.exists():
        review.catalogue.save(files.catalogue_file)
        review.inventory.save()
        if plan.rehearsal:
            home.budget_for(plan).path.unlink(missing_ok=True)
            home.budget_for(plan).create()
    _reserve(home, plan, review.member, review.catalogue)
    plan.save(files.plan_file)
    home.log("approved", study=plan.study_id, plan=plan.digest)


def lacking_confirmations(home: Home, plan: Plan, member: Member) -> str | None:
    """What the site loses in this plan by the keys that it has not confirmed, if anything.

    The coordinator could have invented any hospital whose keys are unconfirmed, so each counts as a colluder.
    """
    unconfirmed = home.unconfirmed(plan)
    confirmed = len({each.hospital for each in plan.members if each.trains} - unconfirmed)
    if not (member.trains and plan.hides_updates) or confirmed >= plan.colluders + 2:
        return None
    return (
        f"Masks hide this site's updates only among {plan.colluders + 2} hospitals whose keys it has confirmed, and it "
        f"has {confirmed}, counting its own. Until then it adds the whole noise itself, which keeps ε and costs "
        f"accuracy. Ask {', '.join(sorted(unconfirmed))} for their fingerprints, not through the coordinator, and "
        "record them with `fedward site confirm`."
    )


def _own_entry(home: Home, plan: Plan) -> Member:
    member, own = plan.member(home.settings.name), home.card(0)
    if (member.address, member.public_key, member.hospital) != (own.address, own.public_key, own.hospital):
        raise PolicyError(
            f'The plan gives "{member.name}" other keys or another hospital than this site\'s. '
            "Do not approve it: send the site's card again, and compare fingerprints."
        )
    return member


def _check_protections(home: Home, plan: Plan, member: Member) -> None:
    """A coordinator must not escape a check by issuing a new study in an old form, or as a simulation."""
    if plan.simulated and not home.settings.simulated:
        raise PolicyError("This plan is a simulation's. Ask the coordinator to issue one for real sites.")
    # A study of format 2 still admits newcomers: it takes a majority of its founders to vote one in.
    oldest_format = 3 if member in plan.founders else 2
    if member.trains and (plan.format < oldest_format or plan.contract == 1):
        raise PolicyError(
            "An earlier release issued this plan, so it lacks today's protections. "
            "Ask the coordinator to upgrade fedward and to issue it again."
        )


def _check_amendment(home: Home, plan: Plan) -> None:
    refuse_withdrawn(home, plan)
    earlier = home.approved_plan(plan.study_id).added
    if plan.added[: len(earlier)] != earlier:
        raise PolicyError(
            "This amendment drops or changes members that the site approved. Do not approve it."
        )


def _within_declared(catalogue: Catalogue, held_out: int) -> Catalogue:
    """A member that releases nothing may as well leave images out, so that its queries show no true count."""
    kept = [record for split in ("val", "test") for record in catalogue.split(split).records[:held_out]]
    return replace(catalogue, records=(*catalogue.split("train").records, *kept))


def _check_unit(member: Member, catalogue: Catalogue) -> None:
    """The plan's unit is the narrowest that its members declare, and every report quotes it."""
    if catalogue and member.unit and is_narrower(catalogue.unit, member.unit):
        raise DataError(
            f"The plan says that ε protects a {member.unit} here, but the site's data names only each "
            f"{catalogue.unit}. Name the {member.unit}s in the data, or send a new card and ask for a new plan."
        )


def _check_sizes(plan: Plan, member: Member, catalogue: Catalogue) -> None:
    padded = plan.settings.kind == "ensemble" and plan.settings.privacy.enabled and not plan.rehearsal
    if padded and catalogue.held_out > member.held_out:
        raise DataError(
            f"The site has {catalogue.held_out} validation or test images but declared {member.held_out}, so "
            "its encrypted queries would tell the exact number. Send a new card with a larger --held-out."
        )
    held = len(catalogue.split("train"))
    if member.trains and not 0 < held <= SIZE_MARGIN * member.size:
        raise DataError(
            f"The site has {held} training images but declared {member.size}. Check data.path in site.yaml, "
            f"or send a new card: a site may hold up to {SIZE_MARGIN} times what it declares."
        )


def _reserve(
    home: Home, plan: Plan, member: Member, catalogue: Catalogue, *, dry_run: bool = False
) -> Totals:
    policy, account = home.settings.policy, Account.for_plan(plan, member, catalogue.unit)
    limit = None if plan.rehearsal else policy.max_epsilon_total
    return home.budget_for(plan).reserve(account, limit=limit, delta=policy.max_delta, dry_run=dry_run)
