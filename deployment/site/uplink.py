"""A site's one way out: loopback ports that lead, through mutual TLS, to the coordinator's gateway."""

import asyncio
import ssl
import threading
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from http import HTTPStatus

import httpx
from pydantic import ValidationError

from clients.home import Home, Services
from deployment.link import certificates, transport
from deployment.link.presence import CHAIN, DEALER, FLEET_PREFIX, GREETING_PATH, Greeting, Welcome
from deployment.link.transport import Request, Response
from deployment.site.setup import consortium_of
from fedward_core import loopback
from fedward_core.errors import PolicyError, UnreachableError
from fedward_core.flower import fleet_api

Attend = Callable[[asyncio.StreamReader, asyncio.StreamWriter], Awaitable[None]]


class Uplink:
    def __init__(self, home: Home, loop: transport.Loop) -> None:
        self.consortium = consortium_of(home)
        self.message_arrived = threading.Event()
        self._home, self._loop = home, loop
        self._tls = certificates.client_context(home.folder, self.consortium.certificate)
        self._gateway = transport.client(f"https://{self.consortium.gateway}", self._tls)
        self._servers: list[asyncio.Server] = []
        self.fleet_port = self._listen(lambda *streams: transport.converse(streams, self._for_supernode))
        chain, dealer = (self._listen(partial(self._tunnel, service)) for service in (CHAIN, DEALER))
        self.services = Services(rpc=f"http://127.0.0.1:{chain}", dealer_port=dealer)

    def greet(self, greeting: Greeting) -> Welcome:
        body, gateway = greeting.model_dump_json(), self.consortium.gateway
        try:
            sending = self._gateway.post(GREETING_PATH, content=body, timeout=transport.CONNECT_SECONDS)
            return Welcome.model_validate_json(self._loop.call(sending).content)
        except ValidationError:
            raise UnreachableError(f"{gateway} runs another version of fedward. Install the same.") from None
        except (httpx.ConnectError, httpx.TimeoutException) as error:
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                raise UnreachableError(
                    f"{gateway} does not show the coordinator's certificate. Get the current consortium.json, "
                    "check this machine's clock, and exempt the address from TLS inspection."
                ) from None
            raise UnreachableError(
                f"{gateway} does not answer. Start the coordinator, and allow outbound TCP to that port."
            ) from None
        except (httpx.TransportError, ssl.SSLError):  # In TLS 1.3 the server's refusal follows the handshake.
            raise PolicyError(
                f"{gateway} hung up. If it is running, it does not know this site's certificate: "
                "have the coordinator admit the card from `fedward site card`."
            ) from None

    async def close(self) -> None:
        for server in self._servers:
            server.close()
        await self._gateway.aclose()

    def _listen(self, attend: Attend) -> int:
        self._servers.append(self._loop.call(asyncio.start_server(attend, sock=loopback.own_user_listener())))
        return self._servers[-1].sockets[0].getsockname()[1]

    async def _for_supernode(self, request: Request) -> Response:
        if request.method != "POST" or not request.target.startswith(FLEET_PREFIX):
            return Response(HTTPStatus.NOT_FOUND)
        if request.target == f"{FLEET_PREFIX}get-fab":
            return self._own_bundle(fleet_api.bundle_wanted(request.body))
        try:
            response = await self._gateway.post(request.target, content=request.body)
        except (httpx.HTTPError, ssl.SSLError):
            return Response(HTTPStatus.SERVICE_UNAVAILABLE)
        finally:
            if request.target == f"{FLEET_PREFIX}confirm-message-received":
                self.message_arrived.set()
        # Without its headers, a redirect leads the SuperNode nowhere.
        return Response(response.status_code, response.content)

    def _own_bundle(self, wanted: str) -> Response:
        """No bundle is ever downloaded. The SuperNode drops a message whose bundle it cannot get."""
        digest, response = fleet_api.own_bundle()
        if wanted == digest:
            return Response(HTTPStatus.OK, response)
        reason = "The SuperLink sent another app than the installed fedward. None of it was fetched."
        self._home.log("refused", code=PolicyError.code, reason=reason, bundle=wanted[:64])
        return Response(HTTPStatus.FORBIDDEN)

    async def _tunnel(self, service: str, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        gateway = self.consortium.gateway
        with transport.closing(writer), suppress(asyncio.IncompleteReadError, asyncio.LimitOverrunError):
            outward = await transport.connect(gateway.host, gateway.port, self._tls)
            with transport.closing(outward[1]):
                outward[1].write(f"CONNECT {service} HTTP/1.1\r\nHost: {gateway}\r\n\r\n".encode())
                head = await asyncio.wait_for(outward[0].readuntil(b"\r\n\r\n"), transport.CONNECT_SECONDS)
                if head.startswith(b"HTTP/1.1 200"):
                    await transport.splice((reader, writer), outward)


@contextmanager
def uplink(home: Home) -> Iterator[Uplink]:
    with transport.background_loop() as loop:
        link = Uplink(home, loop)
        try:
            yield link
        finally:
            loop.call(link.close())
