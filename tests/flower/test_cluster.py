"""The manual's Ray cluster, on two hosts with no route out."""

import re
import secrets
import tempfile
from contextlib import ExitStack, suppress

import psutil
import pytest

from fedward import Run
from fedward_core.flower import isolation
from fedward_core.processes import kept
from tests.support.deployment import ROOT, wait_for
from tests.support.hosts import Hosts

pytestmark = [pytest.mark.flower, pytest.mark.slow, pytest.mark.xdist_group("deployment")]

SMALL = "data.generated=400 rounds=1 report.baseline=false partition.sites_per_hospital=1"
STUDIES = {
    "joint": "kind=joint model.name=lenet 'ensemble.models=[]'",
    "ensemble": "'ensemble.models=[lenet]'",
}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """Gives the command that simulates, its environment, and the processes of the two nodes."""
    folder = tmp_path_factory.mktemp("cluster")
    manual = (ROOT / "docs/extending.md").read_text().partition("## A Ray cluster")[2]
    blocks = dict(re.findall(r"```sh\n# (.+)\n([^`]+)\n```", manual))
    # Ray's sockets need a short path.
    with (
        Hosts("head", "worker") as hosts,
        tempfile.TemporaryDirectory(dir="/tmp") as own,
        ExitStack() as nodes,
    ):
        env = isolation.environment(folder) | {"TMPDIR": own, "RAY_TMPDIR": own, "PYTHONPATH": str(ROOT)}
        del env["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"]
        words = {
            "HEAD": hosts.addresses["head"],
            "WORKER": hosts.addresses["worker"],
            "=TOKEN": f"={secrets.token_hex(32)}",
        }

        def command(host, block, more, before=""):
            script = f"set -e\n{before}\n{blocks['each machine']}\n{blocks[block]} {more}"
            return [*hosts.prefixes[host], "sh", "-c", re.sub("|".join(words), lambda m: words[m[0]], script)]

        def start(host, block, before=""):
            small = "--num-cpus 1 --object-store-memory 200000000"
            node = nodes.enter_context(
                kept(command(host, block, small, before), log=(log := folder / host), env=env)
            )
            wait_for(lambda: "Ray runtime started" in log.read_text() or node.poll() is not None, host)
            assert node.poll() is None, log.read_text()
            return psutil.Process(node.pid)

        # The worker cannot see the head's temporary files.
        started = [start("head", "the head"), start("worker", "each worker", f"mount -t tmpfs tmpfs {own}")]
        yield lambda more: command("head", "the head, in another terminal", more), env, started


def runs_a_site(node):
    with suppress(psutil.Error):
        return any("ClientAppActor" in " ".join(each.cmdline()) for each in node.children(recursive=True))


@pytest.mark.parametrize("kind", STUDIES)
def test_a_study_runs_on_both_nodes(cluster, kind, tmp_path):
    simulate, env, nodes = cluster
    command = simulate(f"{SMALL} {STUDIES[kind]} out={tmp_path / 'run'}")
    with kept(command, log=tmp_path / "log", env=env) as study:
        wait_for(lambda: all(map(runs_a_site, nodes)) or study.poll() is not None, "a site on each node")
        used_both = study.poll() is None
        wait_for(lambda: study.poll() is not None, "the study")
    assert (study.returncode, used_both) == (0, True), (tmp_path / "log").read_text()
    run = Run(tmp_path / "run")
    assert (run.summary.status, run.plan.settings.kind) == ("completed", kind)
    assert run.audit().ok
