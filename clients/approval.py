"""Approving a plan: the only way in which a study gets a place in a site's home."""

import math

from clients.budget import Budget
from clients.home import Home
from fedward_core.data.catalogue import Catalogue
from fedward_core.encoding import SIZE_MARGIN
from fedward_core.errors import BudgetError, DataError, PolicyError
from fedward_core.plan import Member, Plan


def check(home: Home, plan: Plan, catalogue: Catalogue) -> Member:
    """Refuse a plan that this site cannot honour; return the site's entry in it."""
    settings, identity = home.settings, home.identity
    member = plan.member(settings.name)
    if (member.address, member.public_key, member.hospital) != (
        identity.address,
        identity.public_key,
        settings.hospital,
    ):
        raise PolicyError(
            f'The plan gives "{member.name}" other keys or another hospital than this site\'s. '
            "Do not approve it: send the site's card again, and compare fingerprints."
        )
    settings.policy.check(plan, member)
    if plan.rehearsal and not catalogue.generated:
        raise PolicyError("A rehearsal is not charged, so it may use only generated images.")
    padded = plan.settings.kind == "ensemble" and plan.settings.privacy.enabled and not plan.rehearsal
    if padded and catalogue.held_out > member.held_out:
        raise DataError(
            f"The site has {catalogue.held_out} validation or test images but declared {member.held_out}, so "
            "its encrypted queries would tell the exact number. Send a new card."
        )
    if not member.trains:
        return member
    if not 0 < (held := len(catalogue.split("train"))) <= SIZE_MARGIN * member.size:
        raise DataError(
            f"The site has {held} training images but declared {member.size}. Check data.path in site.yaml, "
            f"or send a new card: a site may hold up to {SIZE_MARGIN} times what it declares."
        )
    limit = settings.policy.max_epsilon_total
    if limit is not None and not plan.rehearsal and (total := total_after(home, plan)) > limit:
        raise BudgetError(
            f"The study would bring this site to ε = {total:.3g} over all studies, past "
            f"policy.max_epsilon_total = {limit:g}. Ask for a plan with a smaller ε."
        )
    return member


def approve(home: Home, plan: Plan, catalogue: Catalogue) -> None:
    """The first approval freezes the list of images, so no patient changes split during the study."""
    check(home, plan, catalogue)
    folder = home.study_folder(plan.study_id)
    if (folder / "plan.json").exists():
        earlier = home.approved_plan(plan.study_id).added
        if plan.added[: len(earlier)] != earlier:
            raise PolicyError(
                "This amendment drops or changes members that the site approved. Do not approve it."
            )
    else:
        catalogue.save(folder / "catalogue.json")
        if plan.rehearsal:
            (folder / "budget.sqlite").unlink(missing_ok=True)
            Budget(folder / "budget.sqlite").create()
    plan.save(folder / "plan.json")
    home.log("approved", study=plan.study_id, plan=plan.digest)


def total_after(home: Home, plan: Plan) -> float:
    """The site's ε over all studies once this one has spent all that it may."""
    privacy = plan.settings.privacy
    others = (epsilon for study, (epsilon, _) in home.budget.spent().items() if study != plan.study_id)
    return math.fsum(others) + (privacy.epsilon if privacy.enabled else math.inf)
