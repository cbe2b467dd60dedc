"""From the words of a `fedward site` command to the home and the study that they name."""

from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from fedward_core.errors import StudyError

if TYPE_CHECKING:
    from clients.home import Home
    from fedward_core.plan import Plan

STUDY_HELP = "its name, or the start of its id"


def home_of(arguments: Namespace) -> Home:
    from deployment.site.setup import open_home

    return open_home(arguments.home)


def study_of(arguments: Namespace) -> tuple[Home, Plan]:
    from fedward.run import Run

    if not arguments.study:
        raise StudyError("STUDY is empty. Take a name or an id from `fedward site status`.")
    return (home := home_of(arguments)), Run(home.folder, study=arguments.study).plan


def refuse_inside(home: Home, out: Path) -> None:
    if out.resolve().is_relative_to(home.folder):
        raise StudyError(f"{out} is inside the home, where it could replace a key. Name a file elsewhere.")
