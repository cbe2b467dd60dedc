"""The one port that sites reach. Behind it, the SuperLink, the chain and the dealer listen on loopback."""

import asyncio
import ssl
import time
from collections import Counter
from collections.abc import Callable, Mapping
from functools import partial
from http import HTTPStatus

from pydantic import ValidationError

from deployment.coordinator.fleet import Fleet
from deployment.coordinator.home import CoordinatorHome
from deployment.link import certificates, transport
from deployment.link.cards import Endpoint, SiteCard
from deployment.link.presence import FLEET_PREFIX, GREETING_PATH, Greeting, Presence, Sighting, Welcome
from deployment.link.transport import Request, Response, Tunnel
from fedward_core.errors import StudyError

FLEET = "fleet"
MAX_CONNECTIONS_PER_SITE = 128


class Gateway:
    def __init__(
        self, home: CoordinatorHome, tunnels: Mapping[str, int], may_use: Callable[[str, str], bool]
    ) -> None:
        """`tunnels` gives each service's port. `may_use(site, service)` is asked at every request."""
        self.fleet: Fleet | None = None
        self.sightings = dict(Presence.load(home.folder).sites)
        self._home, self._tunnels, self._may_use = home, tunnels, may_use
        self._cards: dict[str, SiteCard] = {}
        self._sites: dict[bytes, str] = {}
        self._connections: Counter[str] = Counter()
        self._tls = certificates.server_context(home.folder)
        self._tls.sni_callback = lambda *_: self._read_roster()  # It runs first in every handshake.

    async def listen(self, at: Endpoint) -> asyncio.Server:
        try:
            return await asyncio.start_server(
                self._attend, at.host, at.port, ssl=self._tls, ssl_handshake_timeout=transport.CONNECT_SECONDS
            )
        except OSError as error:
            raise StudyError(
                f"The gateway cannot listen on {at} ({error.strerror}). Check --listen."
            ) from None

    def _read_roster(self) -> None:
        if (cards := self._home.cards) is not self._cards:
            sites = {ssl.PEM_cert_to_DER_cert(card.certificate): site for site, card in cards.items()}
            for certificate in sites.keys() - self._sites.keys():
                self._tls.load_verify_locations(cadata=certificate)
            self._cards, self._sites = cards, sites

    def _site_of(self, certificate: bytes) -> str | None:
        """OpenSSL never forgets a certificate, so the roster has the last word."""
        self._read_roster()
        return self._sites.get(certificate)

    async def _attend(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        certificate = writer.get_extra_info("ssl_object").getpeercert(binary_form=True)
        site = self._site_of(certificate)
        if site is None or self._connections[site] >= MAX_CONNECTIONS_PER_SITE:
            return writer.close()
        self._connections[site] += 1
        try:
            await transport.converse((reader, writer), partial(self._answer, certificate, reader))
        finally:
            self._connections[site] -= 1

    async def _answer(
        self, certificate: bytes, reader: asyncio.StreamReader, request: Request
    ) -> Response | Tunnel:
        if (site := self._site_of(certificate)) is None:
            raise ConnectionAbortedError

        def allowed(service: str) -> bool:
            return self._site_of(certificate) == site and self._may_use(site, service)

        if request.method == "CONNECT" and request.target in self._tunnels:
            if not allowed(request.target):
                return Response(HTTPStatus.FORBIDDEN)
            streams = await transport.connect("127.0.0.1", self._tunnels[request.target])
            return Tunnel(streams, partial(allowed, request.target))
        response = Response(HTTPStatus.NOT_FOUND)
        if (request.method, request.target) == ("POST", GREETING_PATH):
            response = self._welcome(site, request.body)
        elif request.method == "POST" and request.target.startswith(FLEET_PREFIX):
            if self.fleet is None:
                return Response(HTTPStatus.SERVICE_UNAVAILABLE)
            if not allowed(FLEET):
                await self.fleet.deactivate(site)
                return Response(HTTPStatus.FORBIDDEN)
            response = await self.fleet.answer(
                site, request.target, request.body, lambda: reader.at_eof() or not allowed(FLEET)
            )
        if response.status == HTTPStatus.NOT_FOUND:
            self._home.log("refused", site=site, request=f"{request.method} {request.target}"[:200])
        return response

    def _welcome(self, site: str, body: bytes) -> Response:
        try:
            greeting = Greeting.model_validate_json(body)
        except ValidationError:
            return Response(HTTPStatus.BAD_REQUEST)
        if greeting.approved is not None:
            if site not in self.sightings or not self.sightings[site].online:
                self._home.log("connected", site=site, version=greeting.version)
            self.sightings[site] = Sighting(time=time.time(), greeting=greeting)
        superlink = self.fleet.token if self.fleet and self._may_use(site, FLEET) else None
        return Response(HTTPStatus.OK, Welcome(superlink=superlink).model_dump_json().encode())
