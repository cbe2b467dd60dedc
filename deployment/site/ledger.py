"""A site's administrator at a study's ledger, whether or not the site is running."""

from collections.abc import Iterator
from contextlib import contextmanager

from clients.home import Home
from clients.site import anchor_in
from contracts.ledger import Deployment, Ledger
from deployment.link.greetings import Greeting
from deployment.site.uplink import uplink
from fedward_core.errors import LedgerError, PolicyError
from fedward_core.plan import Plan


@contextmanager
def ledger_of(home: Home, plan: Plan) -> Iterator[Ledger]:
    """The contracts that the site joined, on the chain that it last saw."""
    files = home.files_of(plan.study_id)
    if not files.ledger_file.exists():
        raise LedgerError(f'"{plan.settings.name}" has not begun at this site, so it has no ledger here yet.')
    deployment = Deployment.model_validate_json(files.ledger_file.read_bytes())
    with uplink(home) as link:
        if plan.settings.ledger.rpc is None:
            if link.consortium.party != plan.coordinator:
                raise PolicyError("The study is another consortium's. First use `fedward site join`.")
            link.greet(Greeting())  # It fails at once, and says why.
        ledger = Ledger(plan, deployment, plan.settings.ledger.rpc or link.services().rpc, home.identity)
        if anchor := anchor_in(files.path):
            ledger.require(anchor)
        yield ledger
