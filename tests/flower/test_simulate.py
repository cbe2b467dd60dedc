"""The commands that the README gives, as a user types them, on both engines."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import pytest

import fedward
from fedward_core.files import whole_lines
from fedward_core.flower.isolation import SWITCHES
from fedward_core.processes import free_port, program
from tests.support.studies import HEAD, JOINT

pytestmark = pytest.mark.flower
ROOT = Path(__file__).parents[2]
SMALL = ("data.generated=300", "report.baseline=false")

# In a network namespace with loopback alone, the kernel counts every try to reach anything else.
CONFINED = """
import fcntl, socket, struct, subprocess, sys
fcntl.ioctl(socket.socket(), 0x8914, struct.pack("16sH22x", b"lo", 1))
status = subprocess.run(sys.argv[1:]).returncode
names, values = [line.split() for line in open("/proc/net/snmp") if line.startswith("Ip:")]
six = dict(line.split() for line in open("/proc/net/snmp6")).get("Ip6OutNoRoutes", 0)
print("unroutable:", int(values[names.index("OutNoRoutes")]) + int(six))
sys.exit(status)
"""
UNSHARE = ["unshare", "--net", *(["--map-root-user"] if os.geteuid() else [])]


def confined(*command):
    if not shutil.which("unshare") or subprocess.run([*UNSHARE, "true"], check=False).returncode:
        pytest.skip("needs a network namespace")
    return [*UNSHARE, sys.executable, "-c", CONFINED, *map(str, command)]


@pytest.fixture
def user(tmp_path):
    """A user's environment with none of the switches set, and an empty home."""
    (tmp_path / "home").mkdir()
    return {name: value for name, value in os.environ.items() if name not in SWITCHES} | {
        "HOME": str(tmp_path / "home")
    }


@contextmanager
def watched(command, env, cwd):
    """Yields the process and a function that waits on a condition, noting descendants and their sockets meanwhile."""
    seen, listening = set(), set()

    def until(condition):
        deadline = time.monotonic() + 400
        while not condition():
            assert time.monotonic() < deadline
            with suppress(psutil.Error):
                for child in psutil.Process(process.pid).children(recursive=True):
                    seen.add(child)
                    listening.update(
                        each.laddr.ip for each in child.net_connections() if each.status == "LISTEN"
                    )
            time.sleep(0.25)

    with (cwd / "output").open("w") as output:
        # As at a terminal: a shell's background job, such as this test run, would pass on that it ignores Ctrl-C.
        as_typed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
        process = subprocess.Popen(
            command, env=env, cwd=cwd, stdout=output, stderr=output, preexec_fn=as_typed
        )
    try:
        yield process, until
        assert len(seen) > 5 or "engine=flower" not in command
        assert not [each for each in seen if each.is_running() and each.status() != psutil.STATUS_ZOMBIE]
        assert listening <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
    finally:
        process.kill()


def test_counter_sees_a_connection_beyond_loopback():
    # 192.0.2.1 is reserved for documentation, and the namespace has no route to anywhere.
    command = confined(sys.executable, "-c", "import socket; socket.socket().connect_ex(('192.0.2.1', 9))")
    assert "unroutable: 0" not in subprocess.run(command, capture_output=True, text=True, check=True).stdout


def test_demo_learns_contacts_nobody_and_leaves_nothing_running(tmp_path, user):
    with watched(confined(program("fedward"), "simulate"), user, tmp_path) as (process, until):
        until(lambda: process.poll() is not None)
    output = (tmp_path / "output").read_text()
    assert process.returncode == 0, output
    assert "unroutable: 0\n" in output
    assert "generated" in output
    assert re.search(r"Round 1/\d .* left +ε \d", output)
    assert not list((tmp_path / "home").iterdir())
    (run,) = (tmp_path / "runs").iterdir()
    summary = json.loads((run / "summary.json").read_text())
    assert (summary["format"], summary["status"], len(summary["ensemble"]["weights"])) == (2, "completed", 3)
    assert summary["test"]["accuracy"] > 0.6  # Guessing scores 0.25.
    assert 7.9 < summary["privacy"]["epsilon"] <= 8
    assert (run / "report.html").exists()
    assert subprocess.run([program("fedward"), "audit", run], check=False).returncode == 0


def test_flowers_engine_contacts_nobody_and_gives_the_same_model_as_one_process(tmp_path, user):
    """With a temporary folder that is too long for Ray's sockets."""
    settings = [*SMALL, *JOINT, "privacy.enabled=false", "rounds=2"]
    (long := tmp_path / ("long" * 12)).mkdir()
    command = confined(program("fedward"), "simulate", "out=flower", "engine=flower", *settings)
    with watched(command, user | {"TMPDIR": str(long)}, tmp_path) as (process, until):
        until(lambda: process.poll() is not None)
    output = (tmp_path / "output").read_text()
    assert (process.returncode, "unroutable: 0\n" in output) == (0, True), output
    assert not list((tmp_path / "home").iterdir())
    here = fedward.simulate("demo", *settings, engine="process", out=tmp_path / "process", quiet=True)
    there = fedward.Run(tmp_path / "flower")
    assert ((there.folder / "flower.log").exists(), (here.folder / "flower.log").exists()) == (True, False)
    np.testing.assert_array_equal(here.model()[1].state.weights, there.model()[1].state.weights)


def test_flwr_run_works_with_the_default_two_nodes(tmp_path, user):
    """Flower leaves its SuperLink running, so the test gives it a PID namespace that ends with the command."""
    app = tmp_path / "fedward"
    shutil.copytree(
        ROOT, app, ignore=shutil.ignore_patterns(".*", "runs", "tests", "__pycache__", "node_modules")
    )
    overrides = " ".join(
        [
            f"out={tmp_path / 'run'}",
            "rounds=1",
            *SMALL,
            "ensemble.models=[lenet]",
            "partition.sites_per_hospital=1",
        ]
    )
    script = (
        f"cd {app} && . deploy/flower.env && flwr run . --stream --run-config \"overrides='{overrides}'\""
    )
    command = confined("unshare", "--pid", "--fork", "--mount-proc", "--kill-child", "sh", "-c", script)
    env = user | {"FLWR_LOCAL_SUPERLINK_HTTP_API_PORT": str(free_port()), "RAY_TMPDIR": "/tmp"}
    output = subprocess.run(command, env=env, capture_output=True, text=True, timeout=400, check=True).stdout
    assert "unroutable: 0\n" in output
    assert json.loads((tmp_path / "run" / "summary.json").read_text())["status"] == "completed", output
    assert (tmp_path / "run" / "report.html").exists()


@pytest.mark.slow
def test_failed_study_on_flowers_engine_exits_non_zero_with_its_cause(tmp_path, user):
    command = [
        program("fedward"),
        "simulate",
        "engine=flower",
        "out=run",
        *SMALL,
        *JOINT,
        "encryption.range=1e-9",
    ]
    with watched(command, user, tmp_path) as (process, until):
        until(lambda: process.poll() is not None)
    output = (tmp_path / "output").read_text()
    assert (process.returncode, "raise encryption.range" in output, "Traceback" in output) == (
        1,
        True,
        False,
    ), output
    assert json.loads((tmp_path / "run" / "summary.json").read_text())["status"] == "failed"


@pytest.mark.parametrize("engine", ["process", pytest.param("flower", marks=pytest.mark.slow)])
def test_ctrl_c_leaves_nothing_running(tmp_path, user, engine):
    command = [program("fedward"), "simulate", f"engine={engine}", "out=run", *SMALL, *HEAD, "rounds=1000"]
    with watched(command, user, tmp_path) as (process, until):
        until(lambda: len(whole_lines(tmp_path / "run" / "events.jsonl")) > 6 or process.poll() is not None)
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130
    summary = json.loads((tmp_path / "run" / "summary.json").read_text())
    assert (summary["status"], summary["privacy"]["epsilon"] > 0) == ("failed", True)
