"""`fedward site ...`: set up a hospital's machine, approve plans, run it, and act on a study's ledger."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from fedward.commands import Commands, command, family
from fedward_core.errors import LedgerError, PolicyError, StudyError
from fedward_core.text import printable
from fedward_core.unit import UNITS

if TYPE_CHECKING:
    from clients.home import Home
    from fedward_core.plan import Plan


def add_commands(commands: Commands) -> None:
    words = family(commands, "site", "Take part in a consortium from a hospital's own machine.")

    def add(run: Callable[[Namespace], int | None]) -> ArgumentParser:
        parser = command(words, run.__name__, run)
        parser.add_argument("home", type=Path, metavar="HOME", help="the site's own folder")
        return parser

    parser = add(init)
    parser.add_argument("--name", required=True, help="the site's, unique in the consortium")
    parser.add_argument("--hospital", help="by default the site's name")
    parser.add_argument("--data", metavar="PATH", help="a table, a folder of class folders, or an .npz")
    parser.add_argument(
        "--accept-unit",
        choices=UNITS,
        default="patient",
        help="let ε protect less than a patient, where the data cannot name patients",
    )
    add(join).add_argument("consortium", type=Path, metavar="CONSORTIUM.json")

    parser = add(card)
    parser.add_argument("--out", type=Path, required=True, metavar="FILE")
    parser.add_argument("--size", type=int, help="training images to declare; by default their rounded count")
    parser.add_argument("--inference-only", action="store_true", help="use the models without training them")
    parser.add_argument("--renew", action="store_true", help="first replace the site's TLS key")
    add(weights).add_argument("file", type=Path, metavar="FILE.safetensors")

    parser = add(review)
    parser.add_argument("plan", type=Path, metavar="PLAN.json")
    parser.add_argument(
        "--out", type=Path, metavar="FILE.html", help="also write the page, to print and sign"
    )
    parser = add(approve)
    parser.add_argument("plan", type=Path, metavar="PLAN.json")
    parser.add_argument("fingerprint", metavar="FINGERPRINT", help="the plan's, from the signed page")
    parser.add_argument("--approver", metavar="NAME", help="who signed, and their role; by default this user")

    for run in (check, start, status):
        add(run)
    revoking, claiming = add(revoke), add(claim)
    for parser in (revoking, add(withdraw), claiming):
        parser.add_argument("study", metavar="STUDY", help="its name, or the start of its id")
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
        "policy": {"narrowest_unit": arguments.accept_unit},
    }
    home = create_home(arguments.home, SiteSettings.parse(values, source="The site"))
    print(f"Read the site's policy in {home.folder / 'site.yaml'}.")


def join(arguments: Namespace) -> None:
    """Choose the coordinator that this site calls. Confirm the fingerprint with it."""
    from deployment.link.cards import Consortium, fingerprint_of
    from deployment.link.lifetime import is_running
    from deployment.site import setup

    home, consortium = _home(arguments), Consortium.load(arguments.consortium)
    setup.join(home, consortium)
    print(f"The site will call {consortium.gateway}{' once it is restarted' * is_running(home.folder)}.")
    print(f"The coordinator's fingerprint: {fingerprint_of(consortium.party)}")


def card(arguments: Namespace) -> None:
    """Write the site's public card: its name, hospital, declared size and public keys."""
    from deployment.link import certificates
    from deployment.link.cards import fingerprint_of
    from deployment.site.setup import card_of

    home = _home(arguments)
    _refuse_inside(home, arguments.out)
    if not 0 <= (arguments.size or 0) <= 10**9:
        raise StudyError(f"--size is {arguments.size}. Give a number of images, up to a billion.")
    if arguments.renew:
        certificates.make_key(home.folder)
    made = card_of(home, arguments.size, trains=not arguments.inference_only)
    made.save(arguments.out)
    print(f"Send {arguments.out} to the coordinator. It declares {made.party.size:,} training images.")
    print(f"Fingerprint: {fingerprint_of(made.party)}")


def weights(arguments: Namespace) -> None:
    """Add pretrained weights from a local file, so that the site downloads nothing."""
    print(f"model.weights_sha256={_home(arguments).add_weights(arguments.file)}")


def review(arguments: Namespace) -> None:
    """Show a plan's approval page: what leaves, who can read it, ε and δ, the budget and the members."""
    from deployment.site.approval_page import page_for
    from deployment.site.setup import catalogue_for, read_plan

    plan = read_plan(home := _home(arguments), arguments.plan)
    page = page_for(home, plan, catalogue_for(home, plan))
    page.print()
    if arguments.out:
        _refuse_inside(home, arguments.out)
        page.save(arguments.out)


def approve(arguments: Namespace) -> None:
    """Approve the plan that was reviewed. The site takes part in no other."""
    import getpass

    from deployment.link.cards import spelled
    from deployment.site.setup import read_plan
    from deployment.site.signing import sign

    plan = read_plan(home := _home(arguments), arguments.plan)
    if arguments.fingerprint.lower() != spelled(plan.digest):
        raise PolicyError(
            f"{arguments.plan} is not the plan with that fingerprint. See `fedward site review`."
        )
    page = sign(home, plan, arguments.approver or f"the user {getpass.getuser()}")
    print(
        printable(f'Approved "{plan.settings.name}", study {plan.study_id[:12]}. Its page is kept as {page}.')
    )


def check(arguments: Namespace) -> int:
    """Check the data, keys, disk, budget, certificates, versions and the way to the coordinator."""
    from deployment.site.preflight import check_site

    faults = 0
    for finding in check_site(_home(arguments)):
        faults += not finding.ok
        print(printable(f"{'ok ' if finding.ok else 'FIX'}  {finding.topic}: {finding.text}"), flush=True)
    return 1 if faults else 0


def start(arguments: Namespace) -> None:
    """Run the SuperNode and serve the site's models, until stopped."""
    from deployment.site.resident import serve

    serve(_home(arguments))


def status(arguments: Namespace) -> None:
    """Show the site's connection, budget, studies and last refusal."""
    from deployment.site.status import print_site

    print_site(_home(arguments))


def revoke(arguments: Namespace) -> None:
    """Cast this hospital's vote to remove a site from a study for good. A majority of hospitals decides."""
    from deployment.site.ledger import ledger_of

    home, plan = _study(arguments)
    with ledger_of(home, plan) as ledger:
        ledger.vote_revoke(arguments.site)
        gone = ledger.standing(arguments.site) == "removed"
    home.log("voted", study=plan.study_id, revoke=arguments.site)
    print(
        printable(f"{arguments.site} is revoked." if gone else "The vote is recorded. It needs a majority.")
    )


def withdraw(arguments: Namespace) -> None:
    """Leave a study for good. The site keeps what it has earned, and the others change their key."""
    from deployment.site.ledger import ledger_of

    home, plan = _study(arguments)
    with ledger_of(home, plan) as ledger:
        ledger.withdraw()
    home.log("withdrew", study=plan.study_id)
    print("The site has left the study.")


def claim(arguments: Namespace) -> None:
    """Have the site's share of a closed study's reward pool paid to its ledger address."""
    from deployment.site.ledger import ledger_of

    home, plan = _study(arguments)
    if not plan.settings.ledger.reward_pool:
        raise LedgerError(f'"{plan.settings.name}" has no reward pool, so there is nothing to claim.')
    with ledger_of(home, plan) as ledger:
        if arguments.close:
            ledger.close()
        ledger.claim()
        wei = ledger.reward(home.settings.name)
    home.log("claimed", study=plan.study_id, wei=wei)
    print(f"The site's share, {wei:,} wei, has been paid to {home.identity.address}.")


def _home(arguments: Namespace) -> "Home":
    from deployment.site.setup import open_home

    return open_home(arguments.home)


def _study(arguments: Namespace) -> tuple["Home", "Plan"]:
    from fedward.run import Run

    if not arguments.study:
        raise StudyError("STUDY is empty. Take a name or an id from `fedward site status`.")
    return (home := _home(arguments)), Run(home.folder, study=arguments.study).plan


def _refuse_inside(home: "Home", out: Path) -> None:
    if out.resolve().is_relative_to(home.folder):
        raise StudyError(f"{out} is inside the home, where it could replace a key. Name a file elsewhere.")
