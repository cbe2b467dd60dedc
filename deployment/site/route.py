"""A site's way to the gateway: straight, or through the HTTP proxy that `HTTPS_PROXY` names."""

import asyncio
import ipaddress
import ssl
from base64 import b64encode
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from http import HTTPStatus
from typing import Self
from urllib.request import getproxies_environment

import httpx
from requests.utils import should_bypass_proxies

from deployment.link import transport
from deployment.link.cards import Endpoint
from fedward_core.errors import PlanError, PolicyError, UnreachableError


@dataclass(frozen=True)
class GatewayRoute:
    """It opens every connection that a site makes to the coordinator."""

    gateway: Endpoint
    proxy: httpx.Proxy | None

    @classmethod
    def to(cls, gateway: Endpoint) -> Self:
        """By this process's `HTTPS_PROXY` and `NO_PROXY`."""
        named = getproxies_environment().get("https")
        if not named or should_bypass_proxies(f"https://{gateway}", None):
            return cls(gateway, None)
        try:
            proxy = httpx.Proxy(named if "://" in named else f"http://{named}")
        except ValueError, httpx.InvalidURL:
            proxy = None
        if (
            proxy is None
            or proxy.url.scheme != "http"
            or not proxy.url.host
            or "@" in proxy.url.path + proxy.url.fragment + proxy.url.query.decode()
        ):
            raise PlanError(  # The value may hold a password, so it is not shown.
                "HTTPS_PROXY is not http://HOST:PORT or http://USER:PASSWORD@HOST:PORT. "
                "In a password, write / as %2F, # as %23 and ? as %3F."
            )
        # A proxy on another machine cannot reach this machine's loopback.
        return cls(gateway, None if _is_local(gateway.host) and not _is_local(proxy.url.host) else proxy)

    def __str__(self) -> str:
        through = f" (through the proxy {self.proxy.url.netloc.decode()})" if self.proxy else ""
        return f"{self.gateway}{through}"

    def client(self, tls: ssl.SSLContext) -> httpx.AsyncClient:
        return transport.client(f"https://{self.gateway}", tls, self.proxy)

    async def connect(self, tls: ssl.SSLContext) -> transport.Streams:
        """TLS runs from end to end, so a proxy reads nothing."""
        reader, writer = await self._reach()
        await writer.start_tls(
            tls, server_hostname=self.gateway.host, ssl_handshake_timeout=transport.CONNECT_SECONDS
        )
        return reader, writer

    async def certificate(self) -> str:
        """The certificate that the other end shows, unchecked. The handshake is left unfinished."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
        incoming = ssl.MemoryBIO()
        outgoing = ssl.MemoryBIO()
        tls = context.wrap_bio(incoming, outgoing, server_hostname=self.gateway.host)
        reader, writer = await self._reach()
        with closing(writer):
            async with asyncio.timeout(transport.CONNECT_SECONDS):
                while True:
                    with suppress(ssl.SSLWantReadError):
                        tls.do_handshake()
                        return ssl.DER_cert_to_PEM_cert(tls.getpeercert(binary_form=True) or b"")
                    writer.write(outgoing.read())
                    if not (received := await reader.read(2**16)):
                        raise ConnectionAbortedError
                    incoming.write(received)

    async def _reach(self) -> transport.Streams:
        if self.proxy is None:
            return await transport.connect(self.gateway.host, self.gateway.port)
        streams = await transport.connect(self.proxy.url.host, self.proxy.url.port or 80)
        login = self.proxy.raw_auth and b64encode(b":".join(self.proxy.raw_auth)).decode()
        header = f"Proxy-Authorization: Basic {login}\r\n" if login else ""
        try:
            if (status := await transport.open_tunnel(streams, str(self.gateway), header)) != HTTPStatus.OK:
                raise httpx.ProxyError(str(status))
        except BaseException:
            streams[1].close()
            raise
        return streams

    @contextmanager
    def explaining_faults(self, if_unknown: str) -> Iterator[None]:
        """Turn a failed call into an error with its remedy. `if_unknown` is for a gateway that hangs up."""
        try:
            yield
        except httpx.ProxyError as error:
            status = str(error)[:3]
            remedy = (
                "Check the user and password in HTTPS_PROXY"
                if status in ("401", "407")
                else f"Start the coordinator, and have the proxy allow CONNECT to port {self.gateway.port}"
            )
            raise UnreachableError(
                f"{self} was refused by the proxy, with status {status}. {remedy}."
            ) from None
        except httpx.ReadError, httpx.WriteError, httpx.RemoteProtocolError, ssl.SSLError:
            # In TLS 1.3 the server's refusal follows the handshake.
            raise PolicyError(f"{self} hung up. If it is running, {if_unknown}") from None
        except (httpx.TransportError, OSError) as error:
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                raise self.wrong_certificate() from None
            raise UnreachableError(
                f"{self} does not answer. Start the coordinator, and allow outbound TCP to that port"
                f"{'' if self.proxy else ' or set HTTPS_PROXY'}."
            ) from None

    def wrong_certificate(self) -> UnreachableError:
        return UnreachableError(
            f"{self} does not show the coordinator's certificate. Get a new invitation or the current "
            "consortium.json, check this machine's clock, and exempt the address from TLS inspection."
        )


def _is_local(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
