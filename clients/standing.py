"""Whether an approved study may still use this site. The site's own budget decides, never the ledger."""

from clients.budget.accounts import StudyStanding
from clients.home import Home
from fedward_core.errors import PolicyError
from fedward_core.plan import Member, Plan


def standing_of(home: Home, plan: Plan) -> StudyStanding:
    """`open` until the study has finished or was cancelled, or the site has withdrawn."""
    account = home.budget_for(plan).accounts().get(plan.study_id)
    return account.standing if account else "open"


def end_study(home: Home, plan: Plan, standing: StudyStanding) -> None:
    """Release nothing more in this study, for good, and free what it had reserved. It may safely be repeated."""
    before = standing_of(home, plan)
    home.budget_for(plan).close(plan.study_id, standing)
    home.files_of(plan.study_id).draft_file.unlink(missing_ok=True)
    if standing_of(home, plan) != before:
        home.log("withdrew" if standing == "withdrawn" else standing, study=plan.study_id)


def require_in_force(home: Home, plan: Plan, member: Member) -> None:
    """Refuse a study that the site has left or that its policy no longer allows, and any study after a restore."""
    refuse_withdrawn(home, plan)
    home.budget.require_not_restored()
    home.settings.policy.check(plan, member, weights=home.weights)


def refuse_withdrawn(home: Home, plan: Plan) -> None:
    """Raise PolicyError if the site has left the study."""
    if standing_of(home, plan) == "withdrawn":
        raise PolicyError(
            f'The site has withdrawn from "{plan.settings.name}" for good. It takes a new plan.'
        )
