"""Withdrawing from a study: first in the site's own home, and then on the ledger, so that the others go on."""

from clients.home import Home
from clients.standing import end_study
from deployment.site.ledger import ledger_of
from fedward_core.errors import FedwardError
from fedward_core.plan import Plan


def withdraw(home: Home, plan: Plan) -> str:
    """Leave for good, whatever state the ledger is in. Return a sentence on whether the others know."""
    end_study(home, plan, "withdrawn")
    if not home.files_of(plan.study_id).ledger_file.exists():
        return "It had not begun here, so the coordinator will see that this site no longer approves it."
    try:
        with ledger_of(home, plan) as ledger:
            ledger.withdraw()
    except (FedwardError, OSError) as error:
        return f"The ledger does not show that yet, so the others may wait. Withdraw again later. {error}"
    return "The ledger shows it, and the others will change their key."
