"""`fedward dealer ...`: run the dealer of encrypted inference at a third organisation."""

from argparse import Namespace
from functools import partial
from pathlib import Path

from fedward.commands import Commands, family, folder_command
from fedward_core.text import printable


def add_commands(commands: Commands) -> None:
    words = family(commands, "dealer", "Deal for a consortium's ensembles, apart from its coordinator.")
    add = partial(folder_command, words, "folder", "the dealer's folder")

    parser = add(init)
    parser.add_argument("address", metavar="HOST:PORT", help="where the coordinator will find the dealer")
    parser.add_argument("--operator", required=True, metavar="NAME", help="the organisation that runs it")
    add(admit).add_argument("plan", type=Path, metavar="PLAN.json")
    add(start).add_argument(
        "--listen", metavar="HOST:PORT", help="such as 0.0.0.0:8444; by default only this machine can connect"
    )


def init(arguments: Namespace) -> None:
    """Make the dealer's keys, and the public dealer.json for the coordinator."""
    from deployment.dealer.home import DealerHome
    from deployment.link.cards import Endpoint, fingerprint_of

    home = DealerHome.create(arguments.folder, Endpoint.from_text(arguments.address), arguments.operator)
    print(f"Send {home.card_file} to the coordinator, and give each hospital this fingerprint yourself.")
    print(f"Fingerprint: {fingerprint_of(home.party)}")


def admit(arguments: Namespace) -> None:
    """Serve the members of a plan that names this dealer."""
    from deployment.dealer.home import DealerHome
    from fedward_core.plan import Plan

    plan = Plan.load(arguments.plan)
    DealerHome.open(arguments.folder).admit(plan)
    print(printable(f"The dealer serves {', '.join(plan.public_keys)}."))


def start(arguments: Namespace) -> None:
    """Run the dealer, until stopped."""
    from deployment.dealer.home import DealerHome
    from deployment.link.cards import Endpoint

    home = DealerHome.open(arguments.folder)
    home.serve(Endpoint.from_text(arguments.listen or f"127.0.0.1:{home.party.port}"))
