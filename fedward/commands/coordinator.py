"""`fedward coordinator ...`: set up a consortium, issue its plans and run its services."""

from argparse import Namespace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from fedward.commands import Commands, family, folder_command
from fedward.commands.monitoring import add_monitoring, metrics_address, show_status
from fedward_core.errors import StudyError
from fedward_core.text import printable

if TYPE_CHECKING:
    from deployment.coordinator.home import CoordinatorHome
    from fedward_core.plan import Plan


def add_commands(commands: Commands) -> None:
    words = family(commands, "coordinator", "Run a consortium of hospitals on separate machines.")
    add = partial(folder_command, words, "folder", "the coordinator's folder")

    for run in (init, renew):
        add(run).add_argument("address", metavar="HOST:PORT", help="where the sites will find the gateway")
    parser = add(invite)
    parser.add_argument("sites", nargs="+", metavar="SITE", help="a name for each, unique in the consortium")
    parser.add_argument("--hospital", help="by default each site's own name")
    parser.add_argument("--days", type=float, default=7, help="how long it lasts; by default 7")
    add(admit).add_argument("cards", nargs="+", type=Path, metavar="CARD")
    add(dismiss).add_argument("site", metavar="SITE")

    parser = add(issue)
    parser.add_argument("study", metavar="STUDY", help="a new name; its run folder is FOLDER/studies/STUDY")
    parser.add_argument(
        "overrides", nargs="*", metavar="KEY=VALUE", help="as for `fedward simulate`, with classes=[A,B,...]"
    )
    parser.add_argument(
        "--site", action="append", default=[], help="a member (repeat it); by default every admitted site"
    )
    parser.add_argument("--rehearsal", action="store_true", help="on generated images; it spends nothing")
    parser.add_argument("--dealer", type=Path, metavar="DEALER.json", help="for an ensemble: a third party's")

    parser = add(amend)
    parser.add_argument("study", metavar="STUDY")
    parser.add_argument("sites", nargs="+", metavar="SITE")
    for run in (pause, resume, cancel, proceed):
        add(run).add_argument("study", metavar="STUDY")
    parser = add(start)
    add_monitoring(parser, add(status))
    parser.add_argument(
        "--listen", metavar="HOST:PORT", help="such as 0.0.0.0:8443; by default only this machine can connect"
    )
    add(console)
    parser = add(claim)
    parser.add_argument("study", metavar="STUDY")
    parser.add_argument("--close", action="store_true", help="first end an unfinished study, for good")


def init(arguments: Namespace) -> None:
    """Make the coordinator's keys and certificate, and the public consortium.json for the sites."""
    from deployment.coordinator.home import CoordinatorHome
    from deployment.link.cards import Endpoint

    _show_consortium(CoordinatorHome.create(arguments.folder, Endpoint.from_text(arguments.address)))


def renew(arguments: Namespace) -> None:
    """Make a new certificate, for the same or a new address. Every site must then join again."""
    from deployment.link.cards import Endpoint

    (home := _home(arguments)).certify(Endpoint.from_text(arguments.address))
    _show_consortium(home)


def invite(arguments: Namespace) -> None:
    """Make an invitation for each site. It admits that site once, so send it to nobody else."""
    from deployment.coordinator.invitations import Invitations

    invitations = Invitations(_home(arguments))
    for site in dict.fromkeys(arguments.sites):
        invitation = invitations.make(site, arguments.hospital, arguments.days)
        print(printable(f"For {site} of {invitation.hospital}, good once within {arguments.days:g} days:"))
        print(invitation.text())


def admit(arguments: Namespace) -> None:
    """Let sites through the gateway, by their cards. Confirm each fingerprint with its site."""
    from deployment.link.cards import SiteCard, fingerprint_of

    home = _home(arguments)
    for card in [SiteCard.load(path) for path in arguments.cards]:
        home.admit(card)
        home.log("admitted", site=card.party.name, address=card.party.address)
        print(printable(f"Admitted {card.party.name}, {card.party.hospital}: {fingerprint_of(card.party)}"))


def dismiss(arguments: Namespace) -> None:
    """Shut a site out of the gateway, or withdraw its invitation. Only the hospitals can revoke a member."""
    from deployment.coordinator.invitations import Invitations

    home = _home(arguments)
    if not Invitations(home).withdraw(arguments.site) or arguments.site in home.cards:
        home.dismiss(arguments.site)
    home.log("dismissed", site=arguments.site)
    print(
        printable(f"The gateway is closed to {arguments.site}. The members of each study stay as they are.")
    )


def issue(arguments: Namespace) -> None:
    """Write a study's plan. The study starts once every member has approved it."""
    from deployment.coordinator import plans
    from deployment.link.cards import DealerCard

    home = _home(arguments)
    dealer = DealerCard.load(arguments.dealer).party if arguments.dealer else None
    plan = plans.issue(
        home,
        arguments.study,
        arguments.overrides,
        arguments.site,
        rehearsal=arguments.rehearsal,
        dealer=dealer,
    )
    _show_plan(home, arguments.study, plan)


def amend(arguments: Namespace) -> None:
    """Add admitted sites to a study. It waits until every member has approved the amended plan."""
    from deployment.coordinator import plans

    home = _home(arguments)
    _show_plan(home, arguments.study, plans.amend(home, arguments.study, arguments.sites))


def pause(arguments: Namespace) -> None:
    """Stop a study where it stands, until it is resumed. Other studies go on."""
    from deployment.coordinator import plans

    print(plans.pause(_home(arguments), arguments.study))


def resume(arguments: Namespace) -> None:
    """Let a paused or failed study go on from its last round."""
    from deployment.coordinator import plans

    print(plans.resume(_home(arguments), arguments.study))


def cancel(arguments: Namespace) -> None:
    """End a study for good. Its sites free what they had reserved and not spent."""
    from deployment.coordinator import plans

    print(plans.cancel(_home(arguments), arguments.study))


def proceed(arguments: Namespace) -> None:
    """Resume a failed study, or start one without waiting for every approval. Late sites catch up."""
    from deployment.coordinator import plans

    print(plans.proceed(_home(arguments), arguments.study))


def start(arguments: Namespace) -> None:
    """Run the gateway, SuperLink, chain and dealer, and conduct each study in turn, until stopped."""
    from deployment.coordinator.service import Coordinator
    from deployment.link.cards import Endpoint
    from fedward.run import Run

    home = _home(arguments)
    Coordinator(home, lambda run: Run(run).report()).serve(
        Endpoint.from_text(arguments.listen or f"127.0.0.1:{home.consortium.gateway.port}"),
        console_port=arguments.console,
        metrics_at=metrics_address(arguments),
    )


def status(arguments: Namespace) -> None:
    """Show which sites are online and where each study stands."""
    from deployment.coordinator.status import CoordinatorStatus

    show_status(CoordinatorStatus.of(_home(arguments)), arguments)


def console(arguments: Namespace) -> None:
    """Print the secret address of the running coordinator's console, for a browser on this machine."""
    from deployment.link.lifetime import console_address

    print(console_address(_home(arguments).folder))


def claim(arguments: Namespace) -> None:
    """Take back what no site earned of a closed study's reward pool, or after a year what none claimed."""
    from deployment.coordinator.presence import Presence
    from deployment.coordinator.standings import ledger_of
    from deployment.link.lifetime import is_running

    home = _home(arguments)
    ledger = ledger_of(home, home.issued(arguments.study), Presence.load(home.folder).chain)
    if ledger is None or not is_running(home.folder):
        raise StudyError(f'"{arguments.study}" has not begun, or the coordinator is not running. Start it.')
    if arguments.close:
        ledger.close()
    ledger.claim()
    print(f"Whatever was due has been paid to {ledger.signer.address}.")


def _home(arguments: Namespace) -> CoordinatorHome:
    from deployment.coordinator.home import CoordinatorHome

    return CoordinatorHome.open(arguments.folder)


def _show_consortium(home: CoordinatorHome) -> None:
    from deployment.link.cards import fingerprint_of

    print(f"Invite each site with `fedward coordinator invite`, or send it {home.consortium_file}.")
    print(f"Fingerprint: {fingerprint_of(home.consortium.party)}")


def _show_plan(home: CoordinatorHome, study: str, plan: Plan) -> None:
    from deployment.link.cards import spelled

    print(f"Each member gets the plan over its connection. It is also in {home.run_folder(study)}.")
    print(f"Plan fingerprint: {spelled(plan.digest)}")
