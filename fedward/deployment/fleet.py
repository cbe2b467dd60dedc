"""The sites' way to the SuperLink: its Fleet API alone, and each site as one node.

The gateway holds a Flower key per site and signs with it what that site's certificate sent. So a site
cannot act as another node, keeps its node across restarts, and needs no accurate clock.
"""

import asyncio
import secrets
import time
from base64 import b64encode
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from http import HTTPStatus

import httpx
from cryptography.hazmat.primitives.asymmetric import ec
from flwr.app import Error, Message
from flwr.common.constant import HEARTBEAT_DEFAULT_INTERVAL, TIMESTAMP_HEADER, ErrorCode
from flwr.common.serde import message_from_proto, message_to_proto
from flwr.proto import fleet_pb2
from flwr.proto.message_pb2 import PullObjectResponse, PushObjectRequest
from flwr.proto.node_pb2 import Node
from flwr.supercore.constant import FLEET_HTTP_PUBLIC_KEY_HEADER, FLEET_HTTP_SIGNATURE_HEADER
from flwr.supercore.inflatable.inflatable_object import get_object_tree
from flwr.supercore.primitives.asymmetric import public_key_to_bytes, sign_message
from google.protobuf.message import DecodeError

from fedward.deployment import transport
from fedward.deployment.transport import Response
from fedward_core.errors import UnreachableError

PREFIX = "/v1/fleet/"
HOLD_SECONDS = 20.0
"""A SuperNode sleeps 3 s after an empty answer, and waits 30 s for one. So its question is held open."""
_POLLS_PER_SECOND = 60
_PASSED_ON = (
    "send-node-heartbeat",
    "deactivate-node",
    "get-run",
    "push-object",
    "confirm-message-received",
)
_UNAVAILABLE = Response(HTTPStatus.SERVICE_UNAVAILABLE)


@dataclass
class _Node:
    key: ec.EllipticCurvePrivateKey = field(default_factory=lambda: ec.generate_private_key(ec.SECP256R1()))
    id: int = 0
    registering: asyncio.Lock = field(default_factory=asyncio.Lock)
    asking: asyncio.Lock = field(default_factory=asyncio.Lock)
    question: int = 0
    """Counts the site's requests for a message. Only the latest is answered."""
    unconfirmed: Response | None = None
    unanswered: Response | None = None
    """The last message that was handed over, until the site has all of it and until it replies."""

    @property
    def public_key(self) -> bytes:
        return public_key_to_bytes(self.key.public_key())


class Fleet:
    """Lasts as long as one SuperLink does."""

    def __init__(self, superlink_port: int) -> None:
        self.token = secrets.token_hex(8)
        self.conducting = False
        self._superlink = transport.client(f"http://127.0.0.1:{superlink_port}")
        self._nodes: defaultdict[str, _Node] = defaultdict(_Node)

    async def node_of(self, site: str) -> int:
        node = self._nodes[site]
        async with node.registering:
            if not node.id:
                request = fleet_pb2.RegisterNodeFleetRequest(public_key=node.public_key)
                response = await self._call(node, "register-node", request.SerializeToString())
                if response.status != HTTPStatus.OK:
                    raise UnreachableError(f"The SuperLink did not register {site}. See flower.log.")
                node.id = fleet_pb2.RegisterNodeFleetResponse.FromString(response.body).node_id
        return node.id

    async def answer(self, site: str, target: str, body: bytes, hung_up: Callable[[], bool]) -> Response:
        """Anything but these exact paths is refused, the Control and Runtime APIs with it."""
        node, call = self._nodes[site], target.removeprefix(PREFIX) if target.startswith(PREFIX) else ""
        if call in ("register-node", "unregister-node"):
            return Response(HTTPStatus.OK)
        if call == "activate-node":
            return await self._activate(site)
        if call == "pull-messages":
            return await self._next_message(node, body, hung_up)
        if call == "pull-object":
            return await self._object(node, body)
        if call == "confirm-message-received":
            node.unconfirmed = None
        if call == "push-messages" and _only_replies_from(node, body):
            node.unanswered = None
            return await self._call(node, call, body)
        if call in _PASSED_ON:
            return await self._call(node, call, body)
        return Response(HTTPStatus.NOT_FOUND)

    async def deactivate(self, site: str) -> None:
        """Have the SuperLink tell the coordinator at once that the site will not answer."""
        node = self._nodes[site]
        await self._call(
            node, "deactivate-node", fleet_pb2.DeactivateNodeRequest(node_id=node.id).SerializeToString()
        )

    async def close(self) -> None:
        self.conducting = False
        await self._superlink.aclose()

    async def _activate(self, site: str) -> Response:
        try:
            node_id, node = await self.node_of(site), self._nodes[site]
        except UnreachableError:
            return _UNAVAILABLE
        node.question += 1
        async with node.asking:  # The question of the SuperNode before this one is dropped first.
            lost = None if node.unconfirmed else node.unanswered
        request = fleet_pb2.ActivateNodeRequest(
            public_key=node.public_key, heartbeat_interval=HEARTBEAT_DEFAULT_INTERVAL
        )
        # The SuperLink refuses this if it has not yet missed a site that was killed, which is just as good.
        await self._call(node, "activate-node", request.SerializeToString())
        if lost:
            await self._report_lost(node, lost)
        return Response(HTTPStatus.OK, fleet_pb2.ActivateNodeResponse(node_id=node_id).SerializeToString())

    async def _report_lost(self, node: _Node, delivery: Response) -> None:
        """Answer for a SuperNode that restarted, or the coordinator would wait until its deadline."""
        node.unanswered = None
        lost = message_from_proto(fleet_pb2.PullMessagesResponse.FromString(delivery.body).messages_list[0])
        reply = Message(Error(ErrorCode.NODE_UNAVAILABLE, "The site restarted."), reply_to=lost)
        vars(reply.metadata)["_message_id"] = reply.object_id
        sender = Node(node_id=node.id)
        request = fleet_pb2.PushMessagesRequest(
            node=sender,
            messages_list=[message_to_proto(reply)],
            message_object_trees=[get_object_tree(reply)],
        )
        response = await self._call(node, "push-messages", request.SerializeToString())
        if response.status == HTTPStatus.OK:
            content = PushObjectRequest(
                node=sender,
                run_id=lost.metadata.run_id,
                session_id=fleet_pb2.PushMessagesResponse.FromString(response.body).session_id,
                object_id=reply.object_id,
                object_content=reply.deflate(),
            )
            await self._call(node, "push-object", content.SerializeToString())

    async def _next_message(self, node: _Node, body: bytes, hung_up: Callable[[], bool]) -> Response:
        node.question = question = node.question + 1
        async with node.asking:
            if node.unconfirmed:  # The connection died while it was held. The message gets one more chance.
                response, node.unconfirmed = node.unconfirmed, None
                return response
            started = time.monotonic()
            while (waited := time.monotonic() - started) < HOLD_SECONDS:
                if node.question != question or hung_up():
                    break
                if self.conducting:
                    response = await self._call(node, "pull-messages", body)
                    if response.status != HTTPStatus.OK:
                        return response
                    if response.body:
                        node.unconfirmed = node.unanswered = response
                        return response
                await self._pause_after(waited)
        return Response(HTTPStatus.OK)

    async def _object(self, node: _Node, body: bytes) -> Response:
        """A message is announced before its objects arrive, and a SuperNode that asks too soon sleeps 1 s."""
        started = time.monotonic()
        while True:
            response, waited = await self._call(node, "pull-object", body), time.monotonic() - started
            if response.body != _NOT_YET or waited > HOLD_SECONDS:
                return response
            await self._pause_after(waited)

    async def _pause_after(self, waited: float) -> None:
        """However many sites wait, they share the SuperLink's time for polls."""
        await asyncio.sleep(max(min(1.0, 0.05 + waited / 8), len(self._nodes) / _POLLS_PER_SECOND))

    async def _call(self, node: _Node, call: str, body: bytes) -> Response:
        if self._superlink.is_closed:
            return _UNAVAILABLE
        now = datetime.now(UTC).isoformat()
        headers = {
            FLEET_HTTP_PUBLIC_KEY_HEADER: b64encode(node.public_key).decode(),
            FLEET_HTTP_SIGNATURE_HEADER: b64encode(sign_message(node.key, now.encode())).decode(),
            TIMESTAMP_HEADER: now,
        }
        try:
            response = await self._superlink.post(PREFIX + call, content=body, headers=headers)
        except httpx.TransportError:
            return _UNAVAILABLE
        return Response(response.status_code, response.content)


_NOT_YET = PullObjectResponse(object_found=True).SerializeToString()


def _only_replies_from(node: _Node, body: bytes) -> bool:
    """The SuperLink believes the sender that a message names, and would pass on an instruction from a site."""
    try:
        pushed = fleet_pb2.PushMessagesRequest.FromString(body).messages_list
    except DecodeError:
        return False
    return all(each.metadata.reply_to_message_id and each.metadata.src_node_id == node.id for each in pushed)
