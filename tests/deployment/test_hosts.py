"""The guide across network namespaces, and a model of ViT-B's size."""

import subprocess
import sys

import pytest

from fedward_core.events import EventLog
from fedward_core.versions import Aggregate
from tests.support.deployment import JOINT, SITES, Consortium, follow_guide, small_backbone
from tests.support.hosts import Hosts, require_programs

pytestmark = [pytest.mark.deployment, pytest.mark.slow, pytest.mark.xdist_group("deployment")]

HUB = "192.0.2.1"
FIREWALL = """
table inet site {{
    chain in {{ type filter hook input priority 0; iif != lo tcp flags & (syn | ack) == syn counter drop; }}
    chain out {{ type filter hook output priority 0; policy drop;
        oif lo accept; ip daddr {host} tcp dport {port} accept; }}
}}
"""
LISTEN = "import socket, time; s = socket.create_server(({host!r}, 9000)); print(flush=True); time.sleep(60)"
CONNECT = "import socket; socket.create_connection(({host!r}, 9000), 2)"


@pytest.fixture
def hosts():
    require_programs("nft")
    with Hosts("hub", *SITES) as hosts:
        yield hosts.prefixes


def test_the_guide_works_across_hosts_that_accept_no_connection(hosts, tmp_path):
    def hub_reaches_north():
        python, north = [sys.executable, "-c"], "192.0.2.2"
        with subprocess.Popen(
            [*hosts["north"], *python, LISTEN.format(host=north)], stdout=subprocess.PIPE
        ) as server:
            server.stdout.readline()
            calling = subprocess.run(
                [*hosts["hub"], *python, CONNECT.format(host=north)], capture_output=True
            )
            server.kill()
        return calling.returncode == 0

    with Consortium(tmp_path, HUB, hosts) as consortium:
        assert hub_reaches_north()
        rules = FIREWALL.format(host=HUB, port=consortium.address.partition(":")[2])
        for site in SITES:
            subprocess.run([*hosts[site], "nft", "-f", "-"], input=rules, text=True, check=True)
        assert not hub_reaches_north()
        follow_guide(consortium, "A first study", small_backbone(tmp_path))
        follow_guide(consortium, "An ensemble")
        for study in ("skin", "ensemble"):
            consortium.assert_sound(study)


def test_a_model_of_vit_bs_size_completes_an_encrypted_round(own_consortium):
    consortium = own_consortium
    consortium.create("north", "south")
    model = "model.name=vit_base_patch16_224 model.image_size=32 training.batch_size=32 report.curve_points=0"
    consortium.issue("large", f"{JOINT} {model} rounds=1")
    consortium.approve("large")
    assert consortium.ending("large", 1800) == "completed", consortium.notes("large")
    consortium.assert_sound("large")
    version = consortium.versions("large")[1]
    assert set(version.contributors) == {"north", "south"}
    assert (
        Aggregate.from_bytes((consortium.run("large") / "store" / version.digest).read_bytes()).length > 85e6
    )
    print(
        *(event for event in EventLog(consortium.run("large")).read() if event.sent or event.received),
        sep="\n",
    )
