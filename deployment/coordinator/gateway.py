"""The one port that sites reach. Behind it are the SuperLink, the chain, the dealer and the studies' files."""

import asyncio
import ssl
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from functools import partial
from http import HTTPStatus
from typing import Protocol

from pydantic import ValidationError

from deployment.coordinator import member_files
from deployment.coordinator.fleet import Fleet
from deployment.coordinator.home import CoordinatorHome
from deployment.coordinator.invitations import Invitations, Invited
from deployment.coordinator.presence import Presence, Sighting
from deployment.link import certificates, transport
from deployment.link.cards import MAX_CARD_BYTES, Endpoint, SiteCard
from deployment.link.downloads import LISTING_PATH, PIECE_PATH, ListingRequest, PieceRequest
from deployment.link.greetings import FLEET_PREFIX, GREETING_PATH, MAX_STUDIES, Greeting, Notice, Welcome
from deployment.link.invitation import JOIN_PATH
from deployment.link.transport import HttpRequest, Response, Tunnel
from fedward_core.errors import FedwardError, StudyError

MAX_CONNECTIONS_PER_SITE = 128
MAX_CONNECTIONS_PER_INVITATION = 4


class Behind(Protocol):
    """What the gateway asks of the running coordinator, anew at every request."""

    def may_train(self, site: str) -> bool:
        """Whether the site may call the SuperLink now."""

    def tunnel(self, site: str, name: str) -> Endpoint | None:
        """Where the tunnel of this name leads. None if there is none for this site."""

    def notices(self, site: str) -> list[Notice]:
        """Where the site's studies stand."""


class Gateway:
    """It knows each caller by its certificate, which is an admitted site's or an invitation's."""

    def __init__(self, home: CoordinatorHome, behind: Behind) -> None:
        self.fleet: Fleet | None = None
        self.sightings = dict(Presence.load(home.folder).sites)
        self._home = home
        self._behind = behind
        self._invitations = Invitations(home)
        self._cards: dict[str, SiteCard] = {}
        self._sites: dict[bytes, str] = {}
        self._invited: dict[bytes, Invited] = {}
        self._invitations_read = b""
        self._connections: Counter[bytes] = Counter()
        self._tls = certificates.server_context(home.folder)
        self._tls.sni_callback = lambda *_: self._prepare_handshake()  # It runs first in every handshake.

    async def listen(self, at: Endpoint) -> asyncio.Server:
        try:
            return await asyncio.start_server(
                self._attend, at.host, at.port, ssl=self._tls, ssl_handshake_timeout=transport.CONNECT_SECONDS
            )
        except OSError as error:
            raise StudyError(
                f"The gateway cannot listen on {at} ({error.strerror}). Check --listen."
            ) from None

    def _prepare_handshake(self) -> None:
        self._read_roster()
        file = self._invitations.file
        if file.exists() and (content := file.read_bytes()) != self._invitations_read:
            for invited in self._invitations.all().values():
                if (certificate := ssl.PEM_cert_to_DER_cert(invited.certificate)) not in self._invited:
                    self._tls.load_verify_locations(cadata=certificate)
                    self._invited[certificate] = invited
            self._invitations_read = content

    def _read_roster(self) -> None:
        if (cards := self._home.cards) is not self._cards:
            sites = {ssl.PEM_cert_to_DER_cert(card.certificate): site for site, card in cards.items()}
            for certificate in sites.keys() - self._sites.keys():
                self._tls.load_verify_locations(cadata=certificate)
            self._cards = cards
            self._sites = sites

    def _site_of(self, certificate: bytes) -> str | None:
        """OpenSSL never forgets a certificate, so the roster has the last word."""
        self._read_roster()
        return self._sites.get(certificate)

    async def _attend(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        certificate = writer.get_extra_info("ssl_object").getpeercert(binary_form=True)
        answer: Callable[[HttpRequest], Awaitable[Response | Tunnel]]
        if invited := self._invited.get(certificate):
            answer = partial(self._admit, invited)
            most = MAX_CONNECTIONS_PER_INVITATION
        else:
            answer = partial(self._answer, certificate, reader)
            most = MAX_CONNECTIONS_PER_SITE if self._site_of(certificate) else 0
        if self._connections[certificate] >= most:
            return writer.close()
        self._connections[certificate] += 1
        try:
            await transport.converse((reader, writer), answer)
        finally:
            self._connections[certificate] -= 1

    async def _admit(self, invited: Invited, request: HttpRequest) -> Response:
        """An invitation is good for this one request."""
        if (request.method, request.target) != ("POST", JOIN_PATH):
            return Response(HTTPStatus.NOT_FOUND)
        try:
            card = SiteCard.from_bytes(request.body[:MAX_CARD_BYTES], source="The site's card")
            await asyncio.to_thread(self._invitations.redeem, invited, card)
        except FedwardError as error:
            self._home.log("refused", site=invited.site, reason=str(error))
            return Response(HTTPStatus.FORBIDDEN, str(error).encode())
        return Response(HTTPStatus.OK, self._home.consortium_file.read_bytes())

    async def _answer(
        self, certificate: bytes, reader: asyncio.StreamReader, request: HttpRequest
    ) -> Response | Tunnel:
        if (site := self._site_of(certificate)) is None:
            raise ConnectionAbortedError

        def leads_to() -> Endpoint | None:
            return self._behind.tunnel(site, request.target) if self._site_of(certificate) else None

        def may_train() -> bool:
            return self._site_of(certificate) == site and self._behind.may_train(site)

        response = Response(HTTPStatus.NOT_FOUND)
        if request.method == "CONNECT" and (end := leads_to()):
            return Tunnel(await transport.connect(end.host, end.port), lambda: leads_to() is not None)
        if request.method == "POST" and request.target.startswith(FLEET_PREFIX):
            if self.fleet is None:
                return Response(HTTPStatus.SERVICE_UNAVAILABLE)
            if not may_train():
                await self.fleet.deactivate(site)
                return Response(HTTPStatus.FORBIDDEN)
            response = await self.fleet.answer(
                site, request.target, request.body, lambda: reader.at_eof() or not may_train()
            )
        elif request.method == "POST":
            response = await self._answer_here(site, request)
        if response.status == HTTPStatus.NOT_FOUND:
            self._home.log("refused", site=site, request=f"{request.method} {request.target}"[:200])
        return response

    async def _answer_here(self, site: str, request: HttpRequest) -> Response:
        """The requests that the gateway passes on to no service."""
        try:
            if request.target == GREETING_PATH:
                return self._welcome(site, Greeting.model_validate_json(request.body))
            if request.target == LISTING_PATH:
                listing = ListingRequest.model_validate_json(request.body)
                return await asyncio.to_thread(member_files.listing, self._home, site, listing)
            if request.target == PIECE_PATH:
                piece = PieceRequest.model_validate_json(request.body)
                return await asyncio.to_thread(member_files.piece, self._home, site, piece)
        except ValidationError, FedwardError:
            return Response(HTTPStatus.BAD_REQUEST)
        return Response(HTTPStatus.NOT_FOUND)

    def _welcome(self, site: str, greeting: Greeting) -> Response:
        if greeting.approved is not None:
            if site not in self.sightings or not self.sightings[site].online:
                self._home.log("connected", site=site, version=greeting.version)
            self.sightings[site] = Sighting(time=time.time(), greeting=greeting)
        welcome = Welcome(
            superlink=self.fleet.token if self.fleet and self._behind.may_train(site) else None,
            studies=tuple(self._behind.notices(site)[-MAX_STUDIES:]),
        )
        return Response(HTTPStatus.OK, welcome.model_dump_json().encode())
