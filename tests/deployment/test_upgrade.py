"""A consortium of an earlier release, with a finished study and a running one, upgrades by the manual's steps."""

import csv
import os
import subprocess
from pathlib import Path

import pytest

from deployment.link.cards import spelled
from fedward_core.events import EventLog
from fedward_core.state import StudyState
from tests.support.deployment import JOINT, wait_for

pytestmark = [pytest.mark.deployment, pytest.mark.slow, pytest.mark.xdist_group("deployment")]

SITES = ("north", "south")
COMMANDS = """
import os, shlex, sys
from fedward import cli
for line in sys.stdin:
    desk, *words = shlex.split(line)
    os.chdir(desk)
    assert cli.run(words) == 0, line
"""


@pytest.fixture
def released():
    """The programs of the environment that has the earlier release, with its own Python and libraries."""
    if "FEDWARD_EARLIER" not in os.environ:
        pytest.skip("Set FEDWARD_EARLIER to an environment that has an earlier release.")
    return Path(os.environ["FEDWARD_EARLIER"]).absolute() / "bin"


def test_nothing_is_lost_and_the_running_study_finishes(own_consortium, released):
    consortium, today = own_consortium, (own_consortium.program, own_consortium.env)
    consortium.program, consortium.env = released / "fedward", consortium.env | {"PYTHONPATH": ""}

    def old(*commands):
        lines = "".join(f"{consortium.desk(party)} {line}\n" for party, line in commands)
        subprocess.run(
            [released / "python", "-P", "-c", COMMANDS],
            input=lines,
            text=True,
            env=consortium.env,
            check=True,
        )

    def approvals(study):
        line = f"site approve home {consortium.run(study)}/plan.json {spelled(consortium.plan(study).digest)}"
        return [(site, line) for site in SITES]

    joining = (
        "init home --name {} --data images",
        f"join home {consortium.hub}/consortium.json",
        "card home --out card.json",
    )
    old(
        ("hub", f"coordinator init hub {consortium.address}"),
        *((site, f"site {line.format(site)}") for site in SITES for line in joining),
        *(("hub", f"coordinator admit hub {consortium.desk(site)}/card.json") for site in SITES),
        ("hub", f"coordinator issue hub done {JOINT} rounds=1 privacy.epsilon=2"),
        ("hub", f"coordinator issue hub midway {JOINT} rounds=5 privacy.epsilon=4"),
        ("hub", f"coordinator issue hub queued {JOINT} rounds=1 privacy.epsilon=1"),
    )
    for site in SITES:
        policy = consortium.home(site).folder / "site.yaml"
        text = policy.read_text().replace("min_hospitals: 3", "min_hospitals: 2")
        policy.write_text(text.replace("narrowest_unit: patient", "narrowest_unit: image"))
    old(*approvals("done"), *approvals("midway"))
    for party in ("hub", *SITES):
        consortium.start(party)
    wait_for(lambda: any(event.round == 2 for event in EventLog(consortium.run("midway")).read()), "round 2")
    for party in ("hub", *SITES):
        consortium.stop(party)
    assert [StudyState.load(consortium.run(study)).status for study in ("done", "midway")] == [
        "completed",
        "running",
    ]
    old(("north", "predict home images/benign --study done --out before.csv"))
    made_before = {path.name for path in (consortium.run("midway") / "store").iterdir()}

    consortium.program, consortium.env = today
    for party in ("hub", *SITES):
        consortium.start(party)
    for study in ("done", "midway"):
        consortium.assert_sound(study)
        assert "The audit passed" in consortium.fedward("south", f"site audit home {study}")
    versions = consortium.versions("midway")
    assert list(versions) == list(range(6))
    assert {versions[round_].digest for round_ in range(3)} <= made_before
    for site in SITES:
        spent = consortium.home(site).budget.spent()
        assert [spent[consortium.plan(study).study_id][0] for study in ("done", "midway")] == pytest.approx(
            [2, 4], abs=0.05
        )
    consortium.fedward("north", "predict home images/benign --study done --out after.csv")
    before, after = (predictions(consortium.desk("north") / f"{name}.csv") for name in ("before", "after"))
    assert after == pytest.approx(before, abs=1e-5)

    # The data names no patients, and sites that come from 0.1 have not yet accepted that.
    for site in SITES:
        consortium.allow(site, narrowest_unit="image")
    assert consortium.status("queued").reason == "It awaits approval by north, south."
    assert "to issue it again" in consortium.fedward("north", "site review home queued", status=1)
    consortium.fedward("hub", "coordinator cancel hub queued")
    consortium.issue("next", f"{JOINT} rounds=1")
    consortium.approve("next")
    consortium.assert_sound("next")
    assert consortium.ending("queued") == "cancelled"


def predictions(path):
    with path.open() as file:
        return [float(row["benign"]) for row in csv.DictReader(file)]
