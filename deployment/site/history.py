"""Reading what this site has signed from every chain that it knows."""

from collections.abc import Sequence

from clients.home import Home
from contracts.own_records import OwnRecords, own_records
from deployment.link.greetings import Greeting
from deployment.site.uplink import uplink
from fedward_core.errors import FedwardError
from fedward_core.plan import Plan


def signed_by(home: Home, later: Sequence[Plan] = ()) -> tuple[dict[str, OwnRecords], list[str]]:
    """The site's records by study, and why any chain could not be read. `later` may name further chains."""
    signed: dict[str, OwnRecords] = {}
    faults = []
    try:
        with uplink(home) as link:
            link.greet(Greeting())  # It fails at once, and says why.
            signed |= own_records(link.services().rpc, home.identity.address)
    except (FedwardError, OSError) as error:
        faults.append(str(error))
    ledgers = [plan.settings.ledger for plan in (*map(home.approved_plan, home.studies()), *later)]
    named = {
        rpc for each in ledgers for rpc in (each.rpc, each.hospital_rpc.get(home.settings.hospital)) if rpc
    }
    for rpc in sorted(rpc for rpc in named if home.settings.policy.allows_host(rpc)):
        try:
            signed |= own_records(rpc, home.identity.address)
        except FedwardError as error:
            faults.append(str(error))
    return signed, faults
