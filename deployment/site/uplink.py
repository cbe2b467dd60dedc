"""A site's one way out: loopback ports that lead, through mutual TLS, to the coordinator's gateway."""

import asyncio
import ssl
import threading
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from http import HTTPStatus

import httpx
from pydantic import ValidationError

from clients.home import Home, Services
from deployment.link import certificates, transport
from deployment.link.greetings import (
    CHAIN,
    DEALER,
    FLEET_PREFIX,
    GREETING_PATH,
    Greeting,
    Welcome,
    dealer_tunnel,
)
from deployment.link.transport import HttpRequest, Response
from deployment.site.route import GatewayRoute
from deployment.site.setup import consortium_of
from fedward_core import loopback
from fedward_core.errors import PolicyError, UnreachableError
from fedward_core.plan import Plan
from fedward_core.schema import Schema

Attend = Callable[[asyncio.StreamReader, asyncio.StreamWriter], Awaitable[None]]


_UNKNOWN = (
    "it does not know this site's certificate: ask for an invitation, or have the site's card admitted."
)


class Uplink:
    """It listens on no port until one is asked for."""

    def __init__(self, home: Home, loop: transport.Loop) -> None:
        self.consortium = consortium_of(home)
        self.route = GatewayRoute.to(self.consortium.gateway)
        self.message_arrived = threading.Event()
        self._home = home
        self._loop = loop
        self._tls = certificates.client_context(home.folder, self.consortium.certificate)
        self._gateway = self.route.client(self._tls)
        self._servers: list[asyncio.Server] = []
        self._tunnel_ports: dict[str, int] = {}

    @cached_property
    def fleet_port(self) -> int:
        """Where the SuperNode finds the SuperLink."""
        return self._listen(lambda *streams: transport.converse(streams, self._for_supernode))

    def services(self, plans: Iterable[Plan] = ()) -> Services:
        """Where this user reaches the chain, the coordinator's dealer, and any other that `plans` name."""
        return Services(
            rpc=f"http://127.0.0.1:{self._port_of(CHAIN)}",
            dealer_port=self._port_of(DEALER),
            other_dealers={
                plan.dealer.public_key: self._port_of(dealer_tunnel(plan)) for plan in plans if plan.dealer
            },
        )

    def greet(self, greeting: Greeting) -> Welcome:
        return self.ask(GREETING_PATH, greeting, Welcome, seconds=transport.CONNECT_SECONDS)

    def ask[Answer: Schema](
        self, path: str, question: Schema, answer: type[Answer], seconds: float = transport.REQUEST_SECONDS
    ) -> Answer:
        try:
            return answer.model_validate_json(self.post(path, question, seconds).body)
        except ValidationError:
            raise UnreachableError(
                f"{self.route} runs another version of fedward. Install the same."
            ) from None

    def post(self, path: str, question: Schema, seconds: float = transport.REQUEST_SECONDS) -> Response:
        with self.route.explaining_faults(_UNKNOWN):
            return self._loop.call(
                transport.post(self._gateway, path, question.model_dump_json().encode(), seconds)
            )

    async def close(self) -> None:
        for server in self._servers:
            server.close()
        await self._gateway.aclose()

    def _port_of(self, tunnel: str) -> int:
        if tunnel not in self._tunnel_ports:
            self._tunnel_ports[tunnel] = self._listen(partial(self._tunnel, tunnel))
        return self._tunnel_ports[tunnel]

    def _listen(self, attend: Attend) -> int:
        self._servers.append(self._loop.call(asyncio.start_server(attend, sock=loopback.own_user_listener())))
        return self._servers[-1].sockets[0].getsockname()[1]

    async def _for_supernode(self, request: HttpRequest) -> Response:
        if request.method != "POST" or not request.target.startswith(FLEET_PREFIX):
            return Response(HTTPStatus.NOT_FOUND)
        if request.target == f"{FLEET_PREFIX}get-fab":
            return self._own_bundle(request.body)
        try:
            response = await self._gateway.post(request.target, content=request.body)
        except httpx.HTTPError, ssl.SSLError:
            return Response(HTTPStatus.SERVICE_UNAVAILABLE)
        finally:
            if request.target == f"{FLEET_PREFIX}confirm-message-received":
                self.message_arrived.set()
        # Without its headers, a redirect leads the SuperNode nowhere.
        return Response(response.status_code, response.content)

    def _own_bundle(self, request: bytes) -> Response:
        """No bundle is ever downloaded. The SuperNode opens no message whose bundle it cannot get."""
        from fedward_core.flower import fleet_api  # A command that only asks the gateway does without Flower.

        wanted = fleet_api.bundle_wanted(request)
        digest, response = fleet_api.own_bundle()
        if wanted == digest:
            return Response(HTTPStatus.OK, response)
        reason = "The SuperLink sent another app than the installed fedward. None of it was fetched."
        self._home.log("refused", code=PolicyError.code, reason=reason, bundle=wanted[:64])
        return Response(HTTPStatus.FORBIDDEN)

    async def _tunnel(self, service: str, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with transport.closing(writer), suppress(httpx.ProxyError):
            outward = await self.route.connect(self._tls)
            with transport.closing(outward[1]):
                if await transport.open_tunnel(outward, service) == HTTPStatus.OK:
                    await transport.splice((reader, writer), outward)


@contextmanager
def uplink(home: Home) -> Iterator[Uplink]:
    """The site's connection to its coordinator, for the length of the block."""
    with transport.background_loop() as loop:
        link = Uplink(home, loop)
        try:
            yield link
        finally:
            loop.call(link.close())
