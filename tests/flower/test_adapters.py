"""What the adapters assume about Flower's internals, held to a real SuperLink and SuperNode."""

import ast
import secrets
from pathlib import Path

import httpx
import pytest
from flwr.common.constant import SUPERLINK_NODE_ID
from flwr.proto import fleet_pb2
from flwr.proto.fab_pb2 import GetFabRequest, GetFabResponse
from flwr.proto.message_pb2 import Message, Metadata
from flwr.supercore.error import FlowerError

from fedward_core.flower import fleet_api, launch, runtime_api
from fedward_core.processes import free_port, kept, program, wait_for_port

ROOT = Path(__file__).parents[2]
PUBLIC = ("flwr.app", "flwr.clientapp", "flwr.serverapp")


def test_a_deployment_reaches_flowers_internals_only_through_the_adapters():
    for path in (ROOT / "deployment").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                names = [node.module] if isinstance(node, ast.ImportFrom) else [n.name for n in node.names]
                assert all(name.startswith(PUBLIC) for name in names if name.startswith("flwr")), path


def test_a_node_may_push_only_its_own_replies():
    def pushing(**metadata):
        messages = [Message(metadata=Metadata(**metadata))]
        return fleet_pb2.PushMessagesRequest(messages_list=messages).SerializeToString()

    node = fleet_api.FleetNode(id=7)
    reply = {"src_node_id": 7, "dst_node_id": SUPERLINK_NODE_ID, "reply_to_message_id": "a"}
    assert node.sends_only_own_replies(pushing(**reply))
    for change in ({"src_node_id": 8}, {"dst_node_id": 8}, {"reply_to_message_id": ""}):
        assert not node.sends_only_own_replies(pushing(**reply | change))
    assert not node.sends_only_own_replies(b"\xff")


def test_the_bundle_is_served_under_its_hash():
    digest, response = fleet_api.own_bundle()
    assert GetFabResponse.FromString(response).fab.hash_str == digest
    assert fleet_api.bundle_wanted(GetFabRequest(hash_str=digest).SerializeToString()) == digest


@pytest.mark.slow
def test_a_superlink_and_a_supernode_take_the_adapters_calls(tmp_path):
    node, port = fleet_api.FleetNode(), free_port()
    (tmp_path / "secret").write_bytes(secret := secrets.token_hex().encode())
    with launch.superlink(["--insecure"]) as link:
        wait_for_port(link.port, link.process, link.log)

        def call(name, body):
            headers = node.headers() | {"Content-Type": "application/protobuf"}
            url = f"http://127.0.0.1:{link.port}/v1/fleet/{name}"
            return httpx.post(url, content=body, headers=headers, trust_env=False).raise_for_status().content

        node.take_id(call("register-node", node.register_request()))
        assert call("activate-node", node.activate_request()) == node.activate_response()
        call("deactivate-node", node.deactivate_request())

        command = [program("flower-supernode"), "--insecure", "--superlink", f"127.0.0.1:{link.port}"]
        command += ["--isolation", "process", "--superexec-auth-secret-file", tmp_path / "secret"]
        command += ["--host", "127.0.0.1", "--port", str(port)]
        with kept(command, log=link.log, env=link.env) as process:
            wait_for_port(port, process, link.log)
            with runtime_api.claimed_message(port, secret) as task:
                assert task is None
            with (
                pytest.raises(FlowerError, match="Authentication failed"),
                runtime_api.claimed_message(port, b"wrong"),
            ):
                pass
