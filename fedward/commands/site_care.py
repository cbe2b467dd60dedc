"""`fedward site drop`, `withdraw` and `recover`: for when a patient, the site or a backup changes things."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from fedward.commands.site_arguments import STUDY_HELP, home_of, study_of
from fedward_core.errors import StudyError
from fedward_core.text import printable

if TYPE_CHECKING:
    from clients.budget.accounts import StudyStanding

_STANDINGS: dict[str, StudyStanding] = {"running": "open", "ended": "finished", "withdrawn": "withdrawn"}


def add_commands(add: Callable[[Callable[[Namespace], int | None]], ArgumentParser]) -> None:
    """`add` makes a `fedward site` command that takes HOME."""
    parser = add(drop)
    parser.add_argument("--patient", action="append", default=[], metavar="ID", help="as the data has it")
    parser.add_argument("--image", action="append", default=[], metavar="PATH")
    parser.add_argument(
        "--changed", action="store_true", help="the images that changed or vanished since approval"
    )
    parser.add_argument("--study", help=f"{STUDY_HELP}; by default every open study")

    add(withdraw).add_argument("study", metavar="STUDY", help=STUDY_HELP)

    parser = add(recover)
    parser.add_argument(
        "--approved",
        action="append",
        default=[],
        type=Path,
        metavar="PLAN.json",
        help="approved since the backup",
    )
    for word, meaning in (
        ("running", "that still runs"),
        ("ended", "that is over"),
        ("withdrawn", "that the site left"),
    ):
        parser.add_argument(
            f"--{word}", action="append", default=[], metavar="STUDY", help=f"a study {meaning}"
        )
    parser.add_argument(
        "--confirmed-by", metavar="NAME", help="who checked this; without it, nothing is changed"
    )


def drop(arguments: Namespace) -> None:
    """Take images, or a patient who withdraws, out of the site's studies. Nothing is announced or refunded."""
    from clients import dropping
    from clients.home import Home

    if not (arguments.patient or arguments.image or arguments.changed):
        raise StudyError("Say what to drop, with --patient, --image or --changed.")
    home = Home(arguments.home.resolve())  # A simulation's home will do too, before `simulate --resume`.
    _ = home.settings  # It refuses a folder that is no home.
    study = None
    if arguments.study is not None:
        from fedward.run import Run

        study = Run(home.folder, study=arguments.study).plan
    counts = dropping.drop(
        home, study, patients=arguments.patient, images=arguments.image, changed=arguments.changed
    )
    for plan, count in counts:
        print(printable(f'"{plan.settings.name}" goes on without {count:,} image{"s" * (count != 1)}.'))
    print("What has already left the site stays as it is." if counts else "No such study is open.")
    if arguments.patient and not study:
        print("Later studies will leave these patients out too.")


def withdraw(arguments: Namespace) -> None:
    """Leave a study for good, at once, even if it has not begun or the coordinator cannot be reached."""
    from deployment.site import leaving

    home, plan = study_of(arguments)
    print(printable(f"The site has left the study. {leaving.withdraw(home, plan)}"))


def recover(arguments: Namespace) -> int:
    """Bring a home that was restored from a backup back into use. Run it first with HOME alone, to see the steps."""
    from clients import recovery
    from deployment.link.lifetime import is_running
    from deployment.site.history import signed_by
    from fedward_core.plan import Plan

    home, later = home_of(arguments), [Plan.load(path) for path in arguments.approved]
    signed, faults = signed_by(home, later)
    for fault in faults:
        print(printable(f"A ledger could not be read, so only your records can show what it holds. {fault}"))
    names = {plan.study_id: plan.settings.name for plan in (*map(home.approved_plan, home.studies()), *later)}
    missing, undecided = recovery.open_questions(home, signed, later)
    standings = _standings(arguments, dict.fromkeys(undecided, "") | names)

    steps = [
        f"Give the plan of study {key[:12]}, which the ledger shows, with --approved PLAN.json."
        for key in missing
    ]
    steps += [
        f'Say whether {study[:12]} ("{names.get(study, "")}") is --running, --ended or --withdrawn.'
        for study in undecided
        if study not in standings
    ]
    if is_running(home.folder):
        steps.append("Stop the site.")
    if steps or not (arguments.confirmed_by or "").strip():
        print(
            "Go by the site's signed pages and by what other hospitals tell you, not by the coordinator's word."
        )
        steps += [
            "Give any other plan that was approved since the backup with --approved.",
            "Add --confirmed-by NAME.",
        ]
        print(printable("\n".join(f"{number}. {step}" for number, step in enumerate(steps, 1))))
        return 1
    recovery.recover(home, signed, later=later, standings=standings, confirmed_by=arguments.confirmed_by)
    print(f"The home can be used again. {home.totals().in_words()}")
    print(
        "Before you start the site, repeat any `site drop` and any change to site.yaml made since the backup."
    )
    return 0


def _standings(arguments: Namespace, names: dict[str, str]) -> dict[str, StudyStanding]:
    standings: dict[str, StudyStanding] = {}
    for word, standing in _STANDINGS.items():
        for given in getattr(arguments, word):
            found = [
                study for study, name in names.items() if given and (study.startswith(given) or name == given)
            ]
            if len(found) != 1 or found[0] in standings:
                raise StudyError(
                    f"--{word} {given} must name one study, and each only once. Give the start of its id."
                )
            standings[found[0]] = standing
    return standings
