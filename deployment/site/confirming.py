"""Confirming the other parties' keys with their owners, once for the consortium."""

import re
from collections.abc import Iterable, Mapping

from clients.home import Home
from deployment.link.cards import fingerprint_of
from deployment.site import setup
from deployment.site.inbox import Inbox
from fedward_core.errors import PolicyError
from fedward_core.plan import Party, Plan


def unconfirmed(home: Home, plan: Plan) -> dict[str, Party]:
    """The plan's other sites, and its dealer, whose fingerprints the operator has yet to confirm."""
    return {name: party for name, party in parties_of(home, plan).items() if not home.is_confirmed(party)}


def parties_of(home: Home, plan: Plan) -> dict[str, Party]:
    """By what a person calls them. The coordinator was confirmed on joining."""
    own = home.settings.name
    sites: dict[str, Party] = {
        site.name + (f" of {site.hospital}" if site.hospital != site.name else ""): site
        for site in plan.members
        if site.name != own
    }
    return sites | ({f"the dealer at {plan.dealer.operator}": plan.dealer} if plan.dealer else {})


def known_plans(home: Home) -> list[Plan]:
    """The consortium's approved plans, and those that wait."""
    return [*setup.approved_plans(home), *Inbox(home).unapproved()]


def confirm(home: Home, candidates: Iterable[Mapping[str, Party]], typed: str) -> str:
    """Confirm the candidate that has this fingerprint, and return its name. Case, spaces and dashes do not matter."""
    matching = {
        name: party
        for parties in candidates
        for name, party in parties.items()
        if _digits(fingerprint_of(party)) == _digits(typed)
    }
    if len(matching) > 1:
        raise PolicyError(
            f"The coordinator's plans give one key to {' and to '.join(matching)}. Approve none."
        )
    if not matching:
        raise PolicyError(
            f'"{typed:.60}" is not the fingerprint that the plan holds. Check it with its owner again. If it is '
            "right, the coordinator has put another key in the plan: do not approve it."
        )
    ((name, party),) = matching.items()
    home.confirm(party)
    return name


def _digits(fingerprint: str) -> str:
    return re.sub(r"\W", "", fingerprint).lower()
