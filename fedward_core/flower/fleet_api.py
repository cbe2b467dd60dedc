"""Flower's Fleet API, which a SuperNode calls on a SuperLink, as plain bytes in and out."""

import hashlib
from base64 import b64encode
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cache

from cryptography.hazmat.primitives.asymmetric import ec
from flwr.app import Error, Message
from flwr.common.constant import HEARTBEAT_DEFAULT_INTERVAL, SUPERLINK_NODE_ID, TIMESTAMP_HEADER, ErrorCode
from flwr.common.serde import message_from_proto, message_to_proto
from flwr.proto import fleet_pb2
from flwr.proto.fab_pb2 import Fab, GetFabRequest, GetFabResponse
from flwr.proto.message_pb2 import PullObjectResponse, PushObjectRequest
from flwr.proto.node_pb2 import Node
from flwr.supercore.constant import FLEET_HTTP_PUBLIC_KEY_HEADER, FLEET_HTTP_SIGNATURE_HEADER
from flwr.supercore.inflatable.inflatable_object import get_object_tree
from flwr.supercore.primitives.asymmetric import public_key_to_bytes, sign_message
from google.protobuf.message import DecodeError

from fedward_core.flower.launch import APP

OBJECT_NOT_YET_THERE = PullObjectResponse(object_found=True).SerializeToString()
"""The answer to `pull-object` for an object that was announced and has not arrived."""


@dataclass
class FleetNode:
    """One node's key and id at a SuperLink, and the bodies of the calls that it makes."""

    key: ec.EllipticCurvePrivateKey = field(default_factory=lambda: ec.generate_private_key(ec.SECP256R1()))
    id: int = 0
    """0 until the node is registered."""

    def headers(self) -> dict[str, str]:
        """The signature that every call needs."""
        now = datetime.now(UTC).isoformat()
        return {
            FLEET_HTTP_PUBLIC_KEY_HEADER: b64encode(self._public_key).decode(),
            FLEET_HTTP_SIGNATURE_HEADER: b64encode(sign_message(self.key, now.encode())).decode(),
            TIMESTAMP_HEADER: now,
        }

    def register_request(self) -> bytes:
        return fleet_pb2.RegisterNodeFleetRequest(public_key=self._public_key).SerializeToString()

    def take_id(self, register_response: bytes) -> None:
        self.id = fleet_pb2.RegisterNodeFleetResponse.FromString(register_response).node_id

    def activate_request(self) -> bytes:
        return fleet_pb2.ActivateNodeRequest(
            public_key=self._public_key, heartbeat_interval=HEARTBEAT_DEFAULT_INTERVAL
        ).SerializeToString()

    def activate_response(self) -> bytes:
        return fleet_pb2.ActivateNodeResponse(node_id=self.id).SerializeToString()

    def deactivate_request(self) -> bytes:
        return fleet_pb2.DeactivateNodeRequest(node_id=self.id).SerializeToString()

    def sends_only_own_replies(self, push_request: bytes) -> bool:
        """The SuperLink delivers any message to the node that it names, so one site could instruct another."""
        try:
            pushed = fleet_pb2.PushMessagesRequest.FromString(push_request).messages_list
        except DecodeError:
            return False
        return all(
            each.reply_to_message_id and (each.src_node_id, each.dst_node_id) == (self.id, SUPERLINK_NODE_ID)
            for each in (message.metadata for message in pushed)
        )

    @property
    def _public_key(self) -> bytes:
        return public_key_to_bytes(self.key.public_key())


class UnavailableReply:
    """An error reply to a delivered message, sent in two calls on behalf of a node that lost the message."""

    def __init__(self, node: FleetNode, pull_response: bytes, reason: str) -> None:
        lost = message_from_proto(fleet_pb2.PullMessagesResponse.FromString(pull_response).messages_list[0])
        self._sender = Node(node_id=node.id)
        self._reply = Message(Error(ErrorCode.NODE_UNAVAILABLE, reason), reply_to=lost)
        vars(self._reply.metadata)["_message_id"] = self._reply.object_id

    def push_messages_request(self) -> bytes:
        return fleet_pb2.PushMessagesRequest(
            node=self._sender,
            messages_list=[message_to_proto(self._reply)],
            message_object_trees=[get_object_tree(self._reply)],
        ).SerializeToString()

    def push_object_request(self, push_messages_response: bytes) -> bytes:
        return PushObjectRequest(
            node=self._sender,
            run_id=self._reply.metadata.run_id,
            session_id=fleet_pb2.PushMessagesResponse.FromString(push_messages_response).session_id,
            object_id=self._reply.object_id,
            object_content=self._reply.deflate(),
        ).SerializeToString()


def bundle_wanted(get_fab_request: bytes) -> str:
    """The hash of the app bundle that a SuperNode asks for."""
    return GetFabRequest.FromString(get_fab_request).hash_str


@cache
def own_bundle() -> tuple[str, bytes]:
    """The hash of the one app that a site runs, and the `get-fab` response that holds it. It has no code."""
    from flwr.cli.build import build_fab_from_files

    content, _ = build_fab_from_files({"pyproject.toml": APP.encode()})
    digest = hashlib.sha256(content).hexdigest()
    return digest, GetFabResponse(fab=Fab(hash_str=digest, content=content)).SerializeToString()
