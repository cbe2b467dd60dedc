"""A study in the shipped container, confined as the Compose file confines it. Build the image `fedward` first."""

import json
import shlex
import shutil
import subprocess

import pytest

from tests.support.deployment import JOINT, wait_for

pytestmark = [pytest.mark.deployment, pytest.mark.slow, pytest.mark.xdist_group("deployment")]

SITES = ("north", "south")
CONFINED = (
    "--pull never --init --read-only --tmpfs /tmp --cap-drop ALL --security-opt no-new-privileges "
    "--network host --env OMP_NUM_THREADS=1"
)


def podman(line, typed=None):
    done = subprocess.run(
        ["podman", *shlex.split(line)], input=typed, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, f"podman {line}\n{done.stdout}{done.stderr}"
    return done.stdout


def test_a_study_runs_in_containers(own_consortium):
    if not shutil.which("podman") or not podman("images --quiet localhost/fedward"):
        pytest.skip("It takes podman, and the image that deploy/Containerfile builds.")
    consortium, running = own_consortium, {}
    volumes = {party: podman("volume create").strip() for party in ("hub", *SITES)}
    consortium.callback(podman, f"volume rm --force {' '.join(volumes.values())}")

    def run(party, how, line):
        mounts = f"-v {volumes[party]}:/var/lib/fedward -v {consortium.desk(party)}:/images:ro"
        return podman(f"run {how} {CONFINED} {mounts} localhost/fedward {line}").strip()

    def inside(party, line, typed=None):
        return podman(f"exec --interactive {running[party]} {line}", typed)

    def state():
        return json.loads(inside("hub", "fedward coordinator status hub --json"))["studies"][0]["state"]

    run("hub", "--rm", f"coordinator init hub {consortium.address}")
    running["hub"] = run("hub", "--detach", "coordinator start hub")
    wait_for(lambda: "listens" in podman(f"logs {running['hub']}"), "the gateway")
    for site in SITES:
        invitation = inside("hub", f"fedward coordinator invite hub {site} --hospital general").split()[-1]
        run(site, "--rm", f"site join home {invitation} --data /images/labels.csv")
        running[site] = run(site, "--detach", "site start home")
    inside("hub", f"fedward coordinator issue hub boxed {JOINT} training.min_hospitals=1 rounds=1")
    for site in SITES:
        inside(site, "fedward site approve home", "\nDr Lee\napprove\n")
    wait_for(
        lambda: '"boxed" completed' in (said := podman(f"logs {running['hub']}")) or "failed" in said,
        "the study",
    )
    assert state() == "completed"
    assert "The audit passed" in inside("north", "fedward site audit home boxed")
    inside("north", "python -c 'import pydicom, imagecodecs; assert imagecodecs.JPEG2K.available'")
    assert inside("north", "id -u") == "10001\n"
    podman(f"stop {running['north']}")
    assert podman(f"wait {running['north']}") == "130\n"
