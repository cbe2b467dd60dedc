"""The sites' way to the SuperLink: its Fleet API alone, and each site as one node.

The gateway holds a Flower key per site and signs with it what that site's certificate sent. So a site
cannot act as another node, keeps its node across restarts, and needs no accurate clock.
"""

import asyncio
import secrets
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from http import HTTPStatus

import httpx

from deployment.link import transport
from deployment.link.greetings import FLEET_PREFIX
from deployment.link.transport import Response
from fedward_core.errors import UnreachableError
from fedward_core.flower import fleet_api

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
class _Node(fleet_api.FleetNode):
    registering: asyncio.Lock = field(default_factory=asyncio.Lock)
    question: int = 0
    """Counts the site's requests for a message. Only the latest is answered."""
    offered: Response | None = None
    """The last message that was handed over. The SuperLink offers it again until the site confirms it."""
    unanswered: Response | None = None
    """The same, from that confirmation until the site replies."""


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
                response = await self._call(node, "register-node", node.register_request())
                if response.status != HTTPStatus.OK:
                    raise UnreachableError(f"The SuperLink did not register {site}. See flower.log.")
                node.take_id(response.body)
        return node.id

    async def answer(self, site: str, target: str, body: bytes, hung_up: Callable[[], bool]) -> Response:
        """Anything but these exact paths is refused, the Control and Runtime APIs with it."""
        node = self._nodes[site]
        call = target.removeprefix(FLEET_PREFIX) if target.startswith(FLEET_PREFIX) else ""
        if call in ("register-node", "unregister-node"):
            return Response(HTTPStatus.OK)
        if call == "activate-node":
            return await self._activate(site)
        if call == "pull-messages":
            return await self._next_message(node, body, hung_up)
        if call == "pull-object":
            return await self._object(node, body)
        if call == "confirm-message-received":
            node.unanswered = node.offered
        if call == "push-messages" and node.sends_only_own_replies(body):
            node.unanswered = None
            return await self._call(node, call, body)
        if call in _PASSED_ON:
            return await self._call(node, call, body)
        return Response(HTTPStatus.NOT_FOUND)

    async def deactivate(self, site: str) -> None:
        """Take the site offline at once, so that the coordinator does not wait for its answer."""
        node = self._nodes[site]
        await self._call(node, "deactivate-node", node.deactivate_request())

    async def close(self) -> None:
        self.conducting = False
        await self._superlink.aclose()

    async def _activate(self, site: str) -> Response:
        try:
            await self.node_of(site)
        except UnreachableError:
            return _UNAVAILABLE
        node = self._nodes[site]
        # The SuperLink refuses this if it has not yet missed a site that was killed, which is just as good.
        await self._call(node, "activate-node", node.activate_request())
        return Response(HTTPStatus.OK, node.activate_response())

    async def _report_lost(self, node: _Node, delivery: Response) -> None:
        """Answer for a SuperNode that has moved on, or the coordinator would wait until its deadline."""
        node.unanswered = None
        reply = fleet_api.UnavailableReply(node, delivery.body, "The site lost the message.")
        response = await self._call(node, "push-messages", reply.push_messages_request())
        if response.status == HTTPStatus.OK:
            await self._call(node, "push-object", reply.push_object_request(response.body))

    async def _next_message(self, node: _Node, body: bytes, hung_up: Callable[[], bool]) -> Response:
        node.question = question = node.question + 1
        if node.unanswered:  # A SuperNode replies before it asks again, unless it restarted or failed.
            await self._report_lost(node, node.unanswered)
        started = time.monotonic()
        while (waited := time.monotonic() - started) < HOLD_SECONDS:
            if node.question != question or hung_up():
                break
            if self.conducting:
                response = await self._call(node, "pull-messages", body)
                if response.status != HTTPStatus.OK:
                    return response
                if response.body:
                    node.offered = response
                    return response
            await self._pause_after(waited)
        return Response(HTTPStatus.OK)

    async def _object(self, node: _Node, body: bytes) -> Response:
        """A message is announced before its objects arrive, and a SuperNode that asks too soon sleeps 1 s."""
        started = time.monotonic()
        while True:
            response = await self._call(node, "pull-object", body)
            waited = time.monotonic() - started
            if response.body != fleet_api.OBJECT_NOT_YET_THERE or waited > HOLD_SECONDS:
                return response
            await self._pause_after(waited)

    async def _pause_after(self, waited: float) -> None:
        """However many sites wait, they share the SuperLink's time for polls."""
        await asyncio.sleep(max(min(1.0, 0.05 + waited / 8), len(self._nodes) / _POLLS_PER_SECOND))

    async def _call(self, node: _Node, call: str, body: bytes) -> Response:
        if self._superlink.is_closed:
            return _UNAVAILABLE
        try:
            response = await self._superlink.post(FLEET_PREFIX + call, content=body, headers=node.headers())
        except httpx.TransportError:
            return _UNAVAILABLE
        return Response(response.status_code, response.content)
