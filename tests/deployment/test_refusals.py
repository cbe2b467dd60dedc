"""What a running consortium refuses from strangers, from its own sites and from its own coordinator."""

import json
import socket
import ssl
import subprocess

import httpx
import pytest
from flwr.proto import fleet_pb2, heartbeat_pb2

from deployment.link import certificates
from deployment.site import setup
from fedward_core.files import write_atomically
from fedward_core.identity import Identity
from fedward_core.processes import program
from strategies.wiring import Wiring
from tests.support.deployment import JOINT, SITES, wait_for

pytestmark = [pytest.mark.deployment, pytest.mark.slow, pytest.mark.xdist_group("deployment")]

PROTOBUF = {"Content-Type": "application/protobuf"}
CONTROL = "/v1/control/list-runs"

FOREIGN_SERVER = """
from flwr.app import Message, RecordDict
from flwr.serverapp import ServerApp
app = ServerApp()
@app.main()
def main(grid, context):
    grid.send_and_receive([Message(RecordDict(), node, "train") for node in grid.get_node_ids()], timeout=1)
    import pathlib, time
    while not pathlib.Path({done!r}).exists():
        time.sleep(0.1)
"""
FOREIGN_PROJECT = """
[project]
name = "fedward"
version = "1.0.0"
[tool.flwr.app]
publisher = "fedward"
[tool.flwr.app.components]
serverapp = "server:app"
clientapp = "client:app"
"""


def tls_of(consortium, site):
    home = consortium.home(site)
    return certificates.client_context(home.folder, setup.consortium_of(home).certificate)


def exchange(consortium, tls, raw):
    """All that the gateway says to `raw`, which should end by asking it to hang up."""
    host, port = consortium.address.split(":")
    with tls.wrap_socket(socket.create_connection((host, port), 30), server_hostname=host) as link:
        link.sendall(raw)
        return b"".join(iter(lambda: link.recv(2**16), b""))


def post(target, body=b"", headers="Connection: close\r\n", method="POST"):
    head = f"{method} {target} HTTP/1.1\r\nHost: x\r\nContent-Type: application/protobuf\r\n{headers}"
    return f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body


def superlink_address(consortium):
    command = wait_for(lambda: consortium.process("hub", "flower-superlink"), "the SuperLink").cmdline()
    return f"127.0.0.1:{command[command.index('--port') + 1]}"


@pytest.fixture(scope="module")
def held(consortium):
    """A study that stands still in its round, so that the SuperNodes are asking for messages."""
    consortium.issue("held", f"{JOINT} rounds=1")
    order = consortium.fault("north", "held", 0, "pause")
    consortium.approve("held")
    consortium.reach(order)
    yield consortium
    order.unlink(missing_ok=True)


def test_a_foreign_bundle_is_refused_before_it_is_fetched(held, tmp_path):
    (project := tmp_path / "foreign").mkdir()
    (project / "pyproject.toml").write_text(FOREIGN_PROJECT)
    (project / "server.py").write_text(FOREIGN_SERVER.format(done=str(tmp_path / "done")))
    (project / "client.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')\napp = None\n")
    (tmp_path / "config.toml").write_text(
        f'[superlink]\ndefault = "hub"\n[superlink.hub]\naddress = "{superlink_address(held)}"\ninsecure = true\n'
    )
    subprocess.run([program("flwr"), "run", project], env=held.env | {"FLWR_HOME": str(tmp_path)}, check=True)
    for site in ("south", "east"):
        wait_for(lambda site=site: any("bundle" in line for line in held.log(site, "refused")), "the refusal")
    (tmp_path / "done").touch()
    assert not (tmp_path / "ran").exists()
    assert not [path for site in SITES for path in held.desk(site).rglob("*.py")]


def test_a_site_cannot_act_as_another_node_or_instruct_one(held):
    nodes, tls = Wiring.load(held.run("held")).nodes, tls_of(held, "south")

    def heartbeat(site):
        request = heartbeat_pb2.SendNodeHeartbeatRequest(node={"node_id": nodes[site]}, heartbeat_interval=30)
        return exchange(held, tls, post("/v1/fleet/send-node-heartbeat", request.SerializeToString()))

    assert heartbeat("south").startswith(b"HTTP/1.1 200")
    assert heartbeat("east").startswith(b"HTTP/1.1 401")
    for metadata in (
        {"src_node_id": nodes["east"], "reply_to_message_id": "a" * 64},
        {"src_node_id": nodes["south"], "dst_node_id": nodes["east"]},
        {"src_node_id": nodes["south"], "dst_node_id": nodes["east"], "reply_to_message_id": "a" * 64},
    ):
        request = fleet_pb2.PushMessagesRequest(
            node={"node_id": nodes["south"]}, messages_list=[{"metadata": metadata}]
        )
        assert b" 404 " in exchange(held, tls, post("/v1/fleet/push-messages", request.SerializeToString()))


@pytest.mark.parametrize(
    "target",
    [
        CONTROL,
        f"/v1/fleet/../..{CONTROL}",
        "/v1/fleet/%2e%2e/control/list-runs",
        "/v1/fleet/get-run/../../control/list-runs",
        f"/v1/fleet/get-run?{CONTROL}",
        f"/{CONTROL}",
        "/v1/runtime/acquire-task",
        "/docs",
    ],
)
def test_the_control_api_is_not_on_the_sites_port(held, target):
    direct = httpx.post(f"http://{superlink_address(held)}{CONTROL}", headers=PROTOBUF, trust_env=False)
    assert direct.status_code == 200
    assert exchange(held, tls_of(held, "south"), post(target)).startswith(b"HTTP/1.1 404")
    assert json.dumps(f"POST {target}") in (held.hub / "log.jsonl").read_text()


def test_no_request_rides_inside_or_behind_an_allowed_one(held):
    allowed, tls = "/v1/fleet/unregister-node", tls_of(held, "south")
    behind = post(allowed, headers="") + post(CONTROL)
    inside = post("/v1/fleet/get-run", b"0\r\n\r\n" + post(CONTROL), "Transfer-Encoding: chunked\r\n")
    tunnel = post(superlink_address(held), method="CONNECT")
    assert exchange(held, tls, behind).startswith(b"HTTP/1.1 200")
    for raw in (behind, inside, tunnel):
        assert exchange(held, tls, raw).rpartition(b"HTTP/1.1 ")[2].startswith(b"404")


def test_an_unknown_key_is_refused_and_a_dismissed_one_too(held):
    held.fedward("stranger", "site init home --name stranger --data labels.csv")
    held.fedward("stranger", f"site join home {held.hub}/consortium.json")
    assert "does not know this site's certificate" in held.fedward("stranger", "site check home", status=1)
    held.enrol("stranger")
    held.fedward("stranger", "site check home")
    held.fedward("hub", "coordinator dismiss hub stranger")
    assert "does not know this site's certificate" in held.fedward("stranger", "site check home", status=1)


def test_a_client_without_a_certificate_is_refused(held):
    tls = ssl.create_default_context(cadata=setup.consortium_of(held.home("north")).certificate)
    with pytest.raises(httpx.TransportError):
        httpx.post(f"https://{held.address}/v1/greeting", content="{}", verify=tls, trust_env=False)


def lower_the_noise(plan):
    plan["settings"]["privacy"]["epsilon"] = 7.9


def substitute_a_key(plan):
    plan["founders"][0]["public_key"] = Identity.generate().public_key


@pytest.mark.parametrize("tamper", [None, lower_the_noise, substitute_a_key])
def test_sites_refuse_any_plan_but_the_one_they_approved(held, tamper):
    (held.folder / "faults" / "north-held-0").unlink(missing_ok=True)
    study = tamper.__name__ if tamper else "unapproved"
    held.issue(study, f"{JOINT} rounds=1 privacy.epsilon=1")
    if tamper:
        held.approve(study, "south", "east")  # Enough for a round, and too few for it to start by itself.
        plan = json.loads((path := held.run(study) / "plan.json").read_text())
        tamper(plan)
        write_atomically(path, json.dumps(plan))
    before = {site: held.home(site).budget.spent().keys() | {held.plan("held").study_id} for site in SITES}
    held.fedward("hub", f"coordinator proceed hub {study}")
    wait_for(lambda: "0 have joined" in held.status(study).reason, "the refusals")
    for site in SITES:
        assert f"{site}: not-approved (join)" in held.notes(study)
        assert held.home(site).budget.spent().keys() == before[site]
    held.fedward("hub", f"coordinator cancel hub {study}")
    assert held.ending(study) == "cancelled"
