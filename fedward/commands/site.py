"""`fedward site ...`: set up a hospital's machine, approve plans, run it, and act on a study's ledger."""

import sys
from argparse import Namespace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from fedward.commands import Commands, family, folder_command, site_care, site_plans
from fedward.commands.monitoring import add_monitoring, metrics_address, show_status
from fedward.commands.site_arguments import STUDY_HELP, home_of, refuse_inside, study_of
from fedward_core.errors import LedgerError, StudyError
from fedward_core.text import printable
from fedward_core.unit import UNITS

if TYPE_CHECKING:
    from clients.home import Home
    from deployment.link.cards import Consortium, SiteCard


def add_commands(commands: Commands) -> None:
    words = family(commands, "site", "Take part in a consortium from a hospital's own machine.")
    add = partial(folder_command, words, "home", "the site's own folder")

    parser = add(init)
    parser.add_argument("--name", required=True, help="the site's, unique in the consortium")
    parser.add_argument("--hospital", help="by default the site's name")
    joining = add(join)
    joining.add_argument(
        "consortium",
        metavar="INVITATION",
        help="the invitation, - to type or pipe it in, or a consortium.json",
    )
    for each in (parser, joining):
        each.add_argument("--data", metavar="PATH", help="a table, a folder of class folders, or an .npz")
        each.add_argument(
            "--accept-unit",
            choices=UNITS,
            help="let ε protect less than a patient, where the data cannot name patients",
        )

    parser = add(card)
    for each in (parser, joining):
        each.add_argument(
            "--size", type=int, help="training images to declare; by default their noised count"
        )
        each.add_argument(
            "--held-out", type=int, help="a bound to declare on the validation images, and on the test images"
        )
        each.add_argument(
            "--inference-only", action="store_true", help="use the models without training them"
        )
    parser.add_argument("--out", type=Path, required=True, metavar="FILE")
    parser.add_argument("--renew", action="store_true", help="first replace the site's TLS key")
    add(weights).add_argument("file", type=Path, metavar="FILE.safetensors")

    site_plans.add_commands(add)
    site_care.add_commands(add)

    for run in (check, data, console):
        add(run)
    add_monitoring(add(start), add(status))
    revoking, claiming = add(revoke), add(claim)
    for parser in (revoking, claiming):
        parser.add_argument("study", metavar="STUDY", help=STUDY_HELP)
    revoking.add_argument("site", metavar="SITE")
    claiming.add_argument(
        "--close", action="store_true", help="first end a study that has stood still for 30 days"
    )


def init(arguments: Namespace) -> None:
    """Make a site's home, with its own keys, an unspent budget and a standing policy in site.yaml."""
    from clients.home import SiteSettings
    from deployment.site.setup import create_home
    from fedward_core.flower.isolation import absolute

    values = {
        "name": arguments.name,
        "hospital": arguments.hospital or arguments.name,
        "data": {"path": arguments.data and absolute(arguments.data)},
        "policy": {"narrowest_unit": arguments.accept_unit or "patient"},
    }
    home = create_home(arguments.home, SiteSettings.parse(values, source="The site"))
    print(f"Read the site's policy in {home.folder / 'site.yaml'}.")


def join(arguments: Namespace) -> None:
    """Join a consortium. With an invitation it also makes the home, and has the site admitted."""
    from deployment.link.cards import Consortium, fingerprint_of
    from deployment.link.invitation import PREFIX
    from deployment.link.lifetime import is_running
    from deployment.site import setup

    given = arguments.consortium
    if given == "-":
        given = input("Invitation: ") if sys.stdin.isatty() else sys.stdin.read(2**16)
    if arguments.consortium == "-" or PREFIX in given.lower():
        home, consortium = _accept_invitation(arguments, given)
    elif (
        arguments.data
        or arguments.accept_unit
        or arguments.size
        or arguments.held_out
        or arguments.inference_only
    ):
        raise StudyError(f"These options go with an invitation, which starts with {PREFIX}. Copy all of it.")
    else:
        home, consortium = home_of(arguments), Consortium.load(Path(given))
    setup.join(home, consortium)
    print(f"The site will call {consortium.gateway}{' once it is restarted' * is_running(home.folder)}.")
    print(f"The coordinator's fingerprint: {fingerprint_of(consortium.party)}")


def _accept_invitation(arguments: Namespace, text: str) -> tuple[Home, Consortium]:
    from deployment.link.cards import fingerprint_of
    from deployment.link.invitation import Invitation
    from deployment.site import joining
    from fedward_core.flower.isolation import absolute

    invitation = Invitation.from_text(text)
    certificate = joining.recognise_gateway(invitation)
    data = arguments.data and absolute(arguments.data)
    home = joining.home_for(arguments.home, invitation, data, arguments.accept_unit)
    made = _card(home, arguments)
    joining.require_acceptable_unit(home, made.party)
    consortium = joining.redeem(invitation, certificate, made)
    home.log("card", size=made.party.size)
    print(
        printable(
            f"{invitation.site} of {invitation.hospital} is admitted. It declares {made.party.size:,} training images."
        )
    )
    print(f"Read the site's policy in {home.folder / 'site.yaml'}.")
    print(f"Give the other hospitals this site's fingerprint yourself: {fingerprint_of(made.party)}")
    return home, consortium


def _card(home: Home, arguments: Namespace) -> SiteCard:
    from deployment.site.setup import card_of

    for option, count in (("--size", arguments.size), ("--held-out", arguments.held_out)):
        if not 0 <= (count or 0) <= 10**9:
            raise StudyError(f"{option} is {count}. Give a number of images, up to a billion.")
    return card_of(home, arguments.size, held_out=arguments.held_out, trains=not arguments.inference_only)


def card(arguments: Namespace) -> None:
    """Write the site's public card: its name, hospital, declared size and public keys."""
    from deployment.link import certificates
    from deployment.link.cards import fingerprint_of

    home = home_of(arguments)
    refuse_inside(home, arguments.out)
    if arguments.renew:
        certificates.make_key(home.folder)
    made = _card(home, arguments)
    made.save(arguments.out)
    print(f"Send {arguments.out} to the coordinator. It declares {made.party.size:,} training images.")
    print(f"Fingerprint: {fingerprint_of(made.party)}")


def weights(arguments: Namespace) -> None:
    """Add pretrained weights from a local file, so that the site downloads nothing."""
    print(f"model.weights_sha256={home_of(arguments).add_weights(arguments.file)}")


def check(arguments: Namespace) -> int:
    """Check the data, keys, disk, budget, certificates, versions and the way to the coordinator."""
    from deployment.site.preflight import check_site

    faults = 0
    for finding in check_site(home_of(arguments)):
        faults += not finding.ok
        print(printable(f"{'ok ' if finding.ok else 'FIX'}  {finding.topic}: {finding.text}"), flush=True)
    return 1 if faults else 0


def start(arguments: Namespace) -> None:
    """Run the site and its console, until stopped."""
    from deployment.site.resident import serve

    serve(home_of(arguments), console_port=arguments.console, metrics_at=metrics_address(arguments))


def status(arguments: Namespace) -> None:
    """Show the site's connection, budget, studies and last refusal."""
    from deployment.site.status import SiteStatus

    show_status(SiteStatus.of(home_of(arguments)), arguments)


def console(arguments: Namespace) -> None:
    """Print the secret address of the running site's console, for a browser on this machine."""
    from deployment.link.lifetime import console_address

    print(console_address(home_of(arguments).folder))


def data(arguments: Namespace) -> int:
    """Open every image that site.yaml names, and list the counts and problems, as `fedward data check` does."""
    from deployment.site.setup import own_data
    from fedward import data_check

    return data_check.check(own_data(home_of(arguments)))


def revoke(arguments: Namespace) -> None:
    """Cast this hospital's vote to remove a site from a study for good. A majority of hospitals decides."""
    from deployment.site.ledger import ledger_of

    home, plan = study_of(arguments)
    with ledger_of(home, plan) as ledger:
        ledger.vote_revoke(arguments.site)
        gone = ledger.standing(arguments.site) == "removed"
    home.log("voted", study=plan.study_id, revoke=arguments.site)
    print(
        printable(f"{arguments.site} is revoked." if gone else "The vote is recorded. It needs a majority.")
    )


def claim(arguments: Namespace) -> None:
    """Have the site's share of a closed study's reward pool paid to its ledger address."""
    from deployment.site.ledger import ledger_of

    home, plan = study_of(arguments)
    if not plan.settings.ledger.reward_pool:
        raise LedgerError(f'"{plan.settings.name}" has no reward pool, so there is nothing to claim.')
    with ledger_of(home, plan) as ledger:
        if arguments.close:
            ledger.close()
        ledger.claim()
        wei = ledger.reward(home.settings.name)
    home.log("claimed", study=plan.study_id, wei=wei)
    print(f"The site's share, {wei:,} wei, has been paid to {home.identity.address}.")
