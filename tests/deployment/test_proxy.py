"""A site behind an HTTP proxy."""

import os
import socket
from urllib.parse import urlsplit

import pytest

from deployment.link.cards import Endpoint
from deployment.site.route import GatewayRoute
from deployment.site.uplink import uplink
from fedward_core.errors import PlanError
from fedward_core.processes import free_port
from tests.support.deployment import SMALL
from tests.support.proxy import tinyproxy


@pytest.fixture(autouse=True)
def _no_proxy_of_the_machines(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.mark.parametrize(
    ("gateway", "proxy", "unproxied", "used"),
    [
        ("hub.example:443", "proxy.example:3128", "", True),
        ("hub.example:443", "http://a:b%2Fc@proxy.example:3128/", "other.example", True),
        ("hub.example:443", "proxy.example:3128", "localhost, .example", False),
        ("192.0.2.7:443", "proxy.example:3128", "192.0.2.0/24", False),
        ("127.0.0.1:443", "proxy.example:3128", "", False),
    ],
)
def test_the_proxy_is_chosen_as_other_programs_choose_it(monkeypatch, gateway, proxy, unproxied, used):
    monkeypatch.setenv("HTTPS_PROXY", proxy)
    monkeypatch.setenv("NO_PROXY", unproxied)
    assert (GatewayRoute.to(Endpoint.from_text(gateway)).proxy is not None) == used


@pytest.mark.parametrize(
    "proxy", ["socks5://a:s3cret@proxy:1", "http://a:s3cret/x@proxy:1", "http://a:1#s3cret@proxy:1"]
)
def test_a_proxy_that_cannot_be_used_is_refused_without_showing_its_password(monkeypatch, proxy):
    monkeypatch.setenv("HTTPS_PROXY", proxy)
    with pytest.raises(PlanError, match="HTTPS_PROXY is not") as refusal:
        GatewayRoute.to(Endpoint.from_text("hub.example:443"))
    assert "s3cret" not in str(refusal.value)


def test_joining_greeting_and_tunnels_go_through_the_proxy(gateway, monkeypatch):
    with tinyproxy(gateway.folder, gateway.address) as (address, log):
        join = f"site join home {gateway.invite('west')} --data labels.csv"
        monkeypatch.setenv("HTTPS_PROXY", address.replace("s3cret", "s3cret-not"))
        for site, line in (("west", join), ("north", "site check home")):
            assert "Check the user and password" in (said := gateway.fedward(site, line, status=1))
            assert "s3cret" not in said
        monkeypatch.setenv("HTTPS_PROXY", address)
        gateway.fedward("west", join)
        assert "through the proxy" in gateway.fedward("west", "site check home")
        before = log.read_text().count(f"CONNECT {gateway.address}")
        with (
            uplink(gateway.home("north")) as link,
            socket.create_connection(("127.0.0.1", link.services().dealer_port), 30) as tunnel,
        ):
            tunnel.sendall(b"ping")
            assert tunnel.recv(4) == b"ping"
        assert log.read_text().count(f"CONNECT {gateway.address}") == before + 1


@pytest.mark.slow
@pytest.mark.deployment
@pytest.mark.xdist_group("deployment")
def test_an_ensemble_runs_through_the_proxy_with_a_dealer_elsewhere(own_consortium):
    consortium, dealer = own_consortium, f"127.0.0.1:{free_port()}"
    with tinyproxy(consortium.folder, consortium.address) as (address, _):
        consortium.env = {name: value for name, value in consortium.env.items() if name.lower() != "no_proxy"}
        consortium.env |= {"HTTPS_PROXY": address, "HTTP_PROXY": address}
        consortium.create("north", "south")
        consortium.fedward("third", f"dealer init dealer {dealer} --operator 'Data centre'")
        consortium.start("third", "dealer start dealer")
        consortium.issue(
            "dealt", f"kind=ensemble {SMALL} rounds=1 --dealer {consortium.desk('third')}/dealer/dealer.json"
        )
        consortium.fedward("third", f"dealer admit dealer {consortium.run('dealt')}/plan.json")
        assert "Data centre" in consortium.fedward("north", "site review home dealt")
        consortium.approve("dealt")
        consortium.assert_sound("dealt")
        consortium.fedward("north", "predict home images/benign --out predictions.csv")
        assert consortium.log("south", "answered")
        assert consortium.process("hub", "deployment.coordinator.dealer") is None
        called = {each.raddr.port for each in consortium.process("north").net_connections() if each.raddr}
        assert urlsplit(address).port in called
        assert int(consortium.address.rpartition(":")[2]) not in called
    assert not any("s3cret" in path.read_text() for path in consortium.folder.rglob("*.log*"))
