"""Continuing from an earlier simulation: each new site is handed what its group held in the old one."""

from pathlib import Path

from clients.home import Home
from clients.versions import open_version
from fedward_core.errors import StudyError
from fedward_core.folders import RunFolder
from fedward_core.plan import JOINT_GROUP
from sim.homes import home_of
from sim.settings import Earlier


def inherit(earlier: Earlier, homes: list[Home]) -> dict[str, str]:
    """Returns the plan's `start_from`."""
    run = Path(earlier.run)
    plan = RunFolder(run).plan()
    start_from = {}
    for group in plan.groups:
        heirs = [home for home in homes if group in (JOINT_GROUP, home.settings.hospital)]
        if not heirs:
            raise StudyError(
                f'{run} has the hospital "{group}", and this study does not. Keep the partition.'
            )
        old_home = home_of(run, plan, plan.trainers_of(group)[0].name)
        start_from[group], model = open_version(old_home, run, earlier.round)
        for home in heirs:
            model.save(home.folder, start_from[group])
    return start_from
