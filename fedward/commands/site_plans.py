"""`fedward site review`, `confirm`, `approve`, `decline` and `audit`: a site's dealings with one plan."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from fedward.commands.site_arguments import STUDY_HELP, home_of, refuse_inside, study_of
from fedward_core.errors import PolicyError, UnreachableError
from fedward_core.text import printable

if TYPE_CHECKING:
    from clients.home import Home
    from fedward_core.plan import Plan

_PLAN_HELP = (
    "a waiting study's name or the start of its id, or a plan.json; by default the only plan that waits"
)
_CONFIRM_HELP = "a fingerprint that another member gave you itself"


def add_commands(add: Callable[[Callable[[Namespace], int | None]], ArgumentParser]) -> None:
    """`add` makes a command of `fedward site` that takes a HOME."""
    reviewing, approving = add(review), add(approve)
    for parser in (reviewing, approving, add(decline)):
        parser.add_argument("plan", nargs="?", metavar="PLAN", help=_PLAN_HELP)
    reviewing.add_argument(
        "--out", type=Path, metavar="FILE.html", help="also write the page, to print and sign"
    )
    approving.add_argument(
        "fingerprint",
        nargs="?",
        metavar="FINGERPRINT",
        help="the plan's, from the signed page; without it you are asked",
    )
    approving.add_argument(
        "--approver", metavar="NAME", help="who signed, and their role; by default this user"
    )
    approving.add_argument(
        "--confirm", nargs="+", action="extend", default=[], metavar="FINGERPRINT", help=_CONFIRM_HELP
    )
    add(confirm).add_argument("fingerprints", nargs="+", metavar="FINGERPRINT", help=_CONFIRM_HELP)
    add(audit).add_argument("study", metavar="STUDY", help=STUDY_HELP)


def review(arguments: Namespace) -> None:
    """Show a plan's approval page: what leaves, who can read it, ε and δ, the budget and the members."""
    from deployment.site.approval_page import page_for
    from deployment.site.setup import catalogue_for

    plan = _plan(home := home_of(arguments), arguments.plan)
    page = page_for(home, plan, catalogue_for(home, plan))
    page.print()
    if arguments.out:
        refuse_inside(home, arguments.out)
        page.save(arguments.out)


def confirm(arguments: Namespace) -> None:
    """Record other members' fingerprints, which you had from them and not from the coordinator. Once is enough."""
    from deployment.site import confirming
    from deployment.site.inbox import Inbox

    home = home_of(arguments)
    with suppress(UnreachableError):
        Inbox(home).refresh()
    if not (plans := confirming.known_plans(home)):
        raise PolicyError(
            "The site has no plan yet, so it knows no members. Confirm them once one is issued."
        )
    _confirm(home, plans, arguments.fingerprints)


def approve(arguments: Namespace) -> None:
    """Approve a plan. The site takes part in no other. Without FINGERPRINT it shows the page first, and asks."""
    import getpass

    from deployment.link.cards import spelled
    from deployment.site.signing import sign

    plan = _plan(home := home_of(arguments), arguments.plan)
    if arguments.fingerprint is not None and arguments.fingerprint.lower() != spelled(plan.digest):
        raise PolicyError(
            f"{arguments.plan} is not the plan with that fingerprint. See `fedward site review`."
        )
    _confirm(home, [plan], arguments.confirm)
    approver = (
        _interview(home, plan, arguments.approver) if arguments.fingerprint is None else arguments.approver
    )
    _fetch_weights(home, plan)
    page = sign(home, plan, f"the user {getpass.getuser()}" if approver is None else approver)
    print(
        printable(f'Approved "{plan.settings.name}", study {plan.study_id[:12]}. Its page is kept as {page}.')
    )


def decline(arguments: Namespace) -> None:
    """Tell the coordinator that the site will not take part in a plan. It can still approve it later."""
    from deployment.site.inbox import Inbox

    plan = _plan(home := home_of(arguments), arguments.plan)
    if plan not in Inbox(home).unapproved():
        raise PolicyError(
            f'"{plan.settings.name}" does not wait for approval. To leave it, use `fedward site withdraw`.'
        )
    Inbox(home).decline(plan)
    print(printable(f'Declined "{plan.settings.name}". The running site tells the coordinator.'))


def audit(arguments: Namespace) -> int:
    """Fetch an ended study's evidence, and check it against the ledger and what this site remembers."""
    from deployment.site.downloads import StudyFiles
    from deployment.site.uplink import uplink
    from fedward.run import Run
    from fedward.tables import print_audit

    home, plan = study_of(arguments)
    copy = home.study_folder(plan.study_id) / "run"
    with uplink(home) as link:
        StudyFiles(link, plan.study_id).save_evidence(copy)
    print(f"The evidence is kept in {copy}.")
    took_part = home.files_of(plan.study_id).anchor_file.exists()
    print_audit(result := Run(copy).audit(homes=[home.folder] if took_part else []))
    return 0 if result.ok else 1


def _plan(home: Home, named: str | None) -> Plan:
    from deployment.site.inbox import Inbox
    from deployment.site.setup import read_plan

    if named and (Path(named).is_file() or named.endswith(".json")):
        return read_plan(home, Path(named))
    inbox = Inbox(home)
    try:
        inbox.refresh()
    except UnreachableError:
        if not inbox.unapproved():
            raise
    return inbox.find(named)


def _confirm(home: Home, plans: list[Plan], fingerprints: list[str]) -> None:
    from deployment.site import confirming

    for typed in fingerprints:
        name = confirming.confirm(home, [confirming.parties_of(home, plan) for plan in plans], typed)
        print(printable(f"Confirmed {name}."))


def _interview(home: Home, plan: Plan, approver: str | None) -> str:
    """Ask for the members' fingerprints, show the page, and return who approves it."""
    from deployment.site import confirming
    from deployment.site.approval_page import page_for
    from deployment.site.setup import catalogue_for

    for name, party in confirming.unconfirmed(home, plan).items():
        if typed := _ask(f"The fingerprint that {name} gave you itself (Enter skips it): "):
            confirming.confirm(home, [{name: party}], typed)
    page_for(home, plan, catalogue_for(home, plan)).print()
    approver = approver or _ask("The approver's name and role: ")
    if _ask('Type "approve" to approve this plan: ').strip('"').lower() != "approve":
        raise PolicyError("Nothing was approved.")
    return approver


def _ask(question: str) -> str:
    try:
        return input(printable(question)).strip()
    except EOFError:
        raise PolicyError(
            "Nothing was approved, as nobody answered. In a script, give the plan's name and its FINGERPRINT "
            "from `fedward site review`."
        ) from None


def _fetch_weights(home: Home, plan: Plan) -> None:
    """Only for a plan that the site could approve."""
    from clients import approval
    from deployment.site.downloads import StudyFiles, missing_weights
    from deployment.site.setup import catalogue_for
    from deployment.site.uplink import uplink

    if missing_weights(home, plan):
        approval.check(home, plan, catalogue_for(home, plan))
        with uplink(home) as link:
            StudyFiles(link, plan.study_id).save_weights(home, plan)
