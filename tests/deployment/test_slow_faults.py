"""Faults that take a long wait, a restart or a file system of their own."""

import os
import shutil
import subprocess
from contextlib import contextmanager, suppress

import pytest

from tests.support.deployment import JOINT, SITES, SMALL, Consortium, wait_for

pytestmark = [pytest.mark.deployment, pytest.mark.slow, pytest.mark.xdist_group("deployment")]


@pytest.mark.parametrize("moment", ["half saved", "saved"])
def test_a_coordinator_killed_mid_save_makes_the_round_once(consortium, moment):
    study = moment.replace(" ", "-")
    consortium.issue(study, f"{JOINT} rounds=2")
    order = consortium.fault("hub", study, 1, moment)
    consortium.approve(study)
    consortium.reach(order)
    consortium.stop("hub", kill=True)
    store = consortium.run(study) / "store"
    left = {path.name for path in store.iterdir()}
    order.unlink()
    consortium.start("hub")
    consortium.assert_sound(study)
    versions = consortium.versions(study)
    assert left == {versions[0].digest}
    assert not [path for path in (consortium.hub / "unrecorded").rglob("*") if path.is_file()]
    assert {path.name for path in store.iterdir()} == {version.digest for version in versions.values()}
    assert all(set(version.contributors) == set(SITES) for version in versions.values())


def test_a_killed_superlink_is_replaced_and_the_study_resumes(consortium):
    consortium.issue("link", f"{JOINT} rounds=2")
    order = consortium.fault("north", "link", 1, "pause")
    consortium.approve("link")
    consortium.reach(order)
    consortium.process("hub", "flower-superlink").kill()
    order.unlink()
    consortium.assert_sound("link")
    assert set(consortium.versions("link")[1].contributors) == set(SITES)


def test_a_site_that_hangs_is_left_behind_at_the_deadline(consortium):
    consortium.issue("hang", f"{JOINT} rounds=4 training.deadline=20")
    order = consortium.fault("north", "hang", 1, "pause")
    consortium.approve("hang")
    wait_for(lambda: "north: no answer before the deadline" in consortium.notes("hang"), "the deadline")
    order.unlink()
    consortium.assert_sound("hang")
    versions = consortium.versions("hang")
    assert 1 not in versions  # No part of a masked sum opens.
    assert set(versions[2].contributors) == {"south", "east"}
    assert set(versions[4].contributors) == set(SITES)


def test_a_site_that_dies_is_missed_long_before_the_deadline(consortium):
    consortium.issue("death", f"{JOINT} rounds=2 training.deadline=100000")
    order = consortium.fault("north", "death", 1, "pause")
    consortium.approve("death")
    consortium.reach(order)
    consortium.stop("north", kill=True)
    order.unlink()
    ending = consortium.ending("death")
    consortium.start("north")
    assert ending == "completed"
    assert "north: offline (round 1)" in consortium.notes("death")
    assert set(consortium.versions("death")[2].contributors) == {"south", "east"}


def test_a_round_with_too_few_hospitals_waits_and_goes_on_by_itself(consortium):
    consortium.issue("few", f"kind=joint {SMALL} rounds=2 training.deadline=10")
    order = consortium.fault("north", "few", 1, "pause")
    consortium.approve("few")
    wait_for(lambda: "Round 1 is waiting for north" in consortium.status("few").reason, "the deadline")
    assert (consortium.status("few").state, consortium.status("few").round) == ("waiting", 0)
    assert len(list((consortium.run("few") / "store").iterdir())) == 1
    order.unlink()
    consortium.assert_sound("few")


def test_an_ensemble_outlasts_a_dealer_killed_mid_inference(consortium):
    consortium.issue("dealt", f"kind=ensemble {SMALL} rounds=1")
    order = consortium.fault("south", "dealt", "query", "pause")
    consortium.approve("dealt")
    consortium.reach(order)
    consortium.process("hub", "deployment.coordinator.dealer").kill()
    order.unlink()
    consortium.assert_sound("dealt")
    assert consortium.site("north", "dealt").ledger.counts().keys() == set(SITES)
    assert "The dealer stopped, and starts again" in (consortium.folder / "hub.log").read_text()


@contextmanager
def small_disk(folder):
    folder.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64m", "tmpfs", folder]).returncode:
        pytest.skip("Mounting a small file system takes root.")
    try:
        yield
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


def fill(folder):
    with suppress(OSError), (folder / "ballast").open("wb", buffering=0) as ballast:
        while True:
            ballast.write(os.urandom(4096))
    assert shutil.disk_usage(folder).free == 0


@pytest.mark.parametrize("party", ["hub", "south"])
def test_a_study_resumes_after_a_full_disk(tmp_path, party):
    with small_disk(tmp_path / "disk"), Consortium(tmp_path) as consortium:
        (consortium.desk(party) / ("hub" if party == "hub" else "home")).symlink_to(tmp_path / "disk")
        consortium.create("north", "south")
        consortium.issue("full", f"{JOINT} rounds=2")
        order = consortium.fault("south", "full", 1, "pause first")
        consortium.approve("full")
        consortium.reach(order)
        fill(tmp_path / "disk")
        order.unlink()
        said = tmp_path / "hub.log"
        signs = ('"full" failed', "starts again", "disk-full")
        wait_for(lambda: any(sign in said.read_text() for sign in signs), "the fault")
        (tmp_path / "disk" / "ballast").unlink()
        if party == "hub":
            consortium.fedward("hub", "coordinator resume hub full")
        wait_for(lambda: '"full" completed' in said.read_text(), "the study")
        consortium.assert_sound("full")
        assert list(consortium.versions("full")) == [0, 1, 2]
