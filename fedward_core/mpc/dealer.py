"""The dealer: it brings sites together, deals their correlated randomness and relays what it cannot open."""

import contextlib
import logging
import secrets
import selectors
import socket
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

from fedward_core.allocator import keep_freed_memory
from fedward_core.errors import FedwardError, UnreachableError
from fedward_core.identity import Identity
from fedward_core.mpc.arithmetic import Dealing
from fedward_core.mpc.handshake import agree, turn_away
from fedward_core.mpc.messages import (
    ASKER,
    OWNER,
    Hello,
    Order,
    Purpose,
    Roster,
    Seat,
    Seating,
    WantedHospital,
)
from fedward_core.mpc.randomness import Supply
from fedward_core.mpc.structure import Structure
from fedward_core.mpc.wire import (
    DEALER,
    EVERYONE,
    GREETING_SECONDS,
    SHORTCUTS,
    SILENCE_SECONDS,
    SITE,
    Channel,
    LostError,
    MemoryWire,
    Route,
    SocketWire,
    Wire,
    parse,
)

MAX_CONNECTIONS = 4096
MAX_UNREAD = 2**21
"""The dealer passes shares straight on, so only short messages ever wait for it."""
MAX_UNREAD_OF_STRANGER = 2**18
SEATING_SECONDS = 1.0
"""How long an asker is kept while a wanted site connects, before it is told that the site is offline."""

log = logging.getLogger(__name__)


@dataclass(eq=False)
class _Guest:
    """A site that has proved its key."""

    hello: Hello
    public_key: str
    purpose: Purpose
    wire: Wire
    to_site: Channel = field(repr=False)
    from_site: Channel = field(repr=False)


class Dealer:
    """The service that every party connects to. It learns no image, weight or answer."""

    def __init__(self, identity: Identity, members: Callable[[], Mapping[str, str]]) -> None:
        """`members` gives each site's public key. It is read for every connection."""
        self._identity = identity
        self._members = members
        self._change = threading.Condition()
        self._wires: set[Wire] = set()
        self._waiting: list[_Guest] = []
        self._stopped = threading.Event()
        self._accepting: threading.Thread | None = None
        self._address = ("", 0)
        self._alarm: socket.socket | None = None
        """A byte sent here wakes the thread that accepts connections."""

    def start(self, port: int = 0, host: str = "127.0.0.1", *, shortcut: bool = False) -> int:
        """Listen in background threads, and return the port. Only members get past the handshake.

        With `shortcut`, sites that run in this process skip the socket, as suits a simulation.
        """
        keep_freed_memory()
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            listener = socket.create_server((host, port), family=family)
        except OSError as error:
            raise UnreachableError(
                f"The dealer cannot listen on {host}, port {port} ({error.strerror}). Choose another."
            ) from None
        self._stopped.clear()
        self._alarm, bell = socket.socketpair()
        self._accepting = threading.Thread(target=self._accept, args=(listener, bell), daemon=True)
        self._address = (host, int(listener.getsockname()[1]))
        if shortcut:
            SHORTCUTS[self._address] = lambda wire: self._admit(partial(MemoryWire, wire))
        self._accepting.start()
        return self._address[1]

    def stop(self) -> None:
        """Stop listening, and end every session."""
        self._stopped.set()
        SHORTCUTS.pop(self._address, None)
        if self._accepting and self._alarm:
            with self._alarm, contextlib.suppress(OSError):
                self._alarm.send(b"!")
            self._accepting.join(GREETING_SECONDS)
        with self._change:
            _close(list(self._wires))

    def _accept(self, listener: socket.socket, bell: socket.socket) -> None:
        with listener, bell, selectors.DefaultSelector() as selector:
            listener.setblocking(False)
            selector.register(listener, selectors.EVENT_READ)
            selector.register(bell, selectors.EVENT_READ)
            while selector.select() and not self._stopped.is_set():
                try:
                    connection, _ = listener.accept()
                except BlockingIOError:
                    continue
                except OSError as error:
                    log.warning("The dealer cannot accept a connection: %s", error)
                    self._stopped.wait(0.1)
                    continue
                if len(self._wires) >= MAX_CONNECTIONS:
                    connection.close()
                    continue
                with contextlib.suppress(OSError):
                    self._admit(partial(SocketWire, connection))

    def _admit(self, make_wire: Callable[..., Wire]) -> None:
        wire = make_wire(patience=SILENCE_SECONDS, max_unread=MAX_UNREAD_OF_STRANGER)
        with self._change:
            self._wires.add(wire)
        threading.Thread(target=self._attend, args=(wire,), daemon=True).start()

    def _attend(self, wire: Wire) -> None:
        try:
            if guest := self._greet(wire):
                (self._host if guest.purpose.wants else self._keep_waiting)(guest)
        except LostError:
            pass  # Every session ends with someone hanging up.
        except FedwardError as error:
            log.warning("The dealer dropped a connection: %s", error)
        finally:
            wire.close()
            with self._change:
                self._wires.discard(wire)

    def _greet(self, wire: Wire) -> _Guest | None:
        hello = parse(Hello, wire.receive((SITE, DEALER), GREETING_SECONDS))
        if (public_key := self._members().get(hello.site)) is None:
            turn_away(wire, DEALER, SITE)
            return None
        key = agree(wire, self._identity, DEALER, {SITE: public_key}, hello)
        to_site = Channel(wire, key, (DEALER, SITE))
        from_site = Channel(wire, key, (SITE, DEALER))
        purpose = from_site.receive(Purpose, GREETING_SECONDS)
        wire.max_unread = MAX_UNREAD
        return _Guest(hello, public_key, purpose, wire, to_site, from_site)

    def _keep_waiting(self, guest: _Guest) -> None:
        with self._change:
            self._waiting.append(guest)
            self._change.notify_all()
        guest.wire.closed.wait()  # A site hangs up after OFFER_SECONDS, and a socket after a long silence.
        with self._change, contextlib.suppress(ValueError):
            self._waiting.remove(guest)

    def _host(self, asker: _Guest) -> None:
        """Find a waiting site of each hospital that the asker wants, and run their session."""
        wants = asker.purpose.wants
        members = self._members()

        def fits(guest: _Guest, wanted: WantedHospital) -> bool:
            return (
                (guest.hello.study_id, guest.purpose.serves) == (asker.hello.study_id, wanted.hospital)
                and guest.hello.site in wanted.sites
                and members.get(guest.hello.site) == guest.public_key
            )

        def choose() -> list[_Guest | None]:
            return [next((guest for guest in self._waiting if fits(guest, want)), None) for want in wants]

        with self._change:
            self._change.wait_for(lambda: all(choose()), SEATING_SECONDS)
            chosen = choose()
            if all(chosen):
                self._waiting = [guest for guest in self._waiting if guest not in chosen]
        if all(chosen):
            _run_session([asker, *filter(None, chosen)])
        else:
            asker.to_site.send(Seating(offline=wants[chosen.index(None)].hospital))


def _run_session(guests: Sequence[_Guest]) -> None:
    wires = [guest.wire for guest in guests]
    try:
        for position, wire in enumerate(wires):
            wire.relay = partial(_relay, wires, position)
            wire.on_close = partial(_close, wires)
        roster = Roster(
            study_id=guests[ASKER].hello.study_id,
            sites=tuple(guest.hello.site for guest in guests),
            hospitals=tuple(wanted.hospital for wanted in guests[ASKER].purpose.wants),
        )
        seeds = [secrets.token_bytes(32) for _ in guests]
        for position, (guest, seed) in enumerate(zip(guests, seeds, strict=True)):
            guest.to_site.send(Seating(seat=Seat(roster=roster, position=position, seed=seed.hex())))
        structure = guests[OWNER].from_site.receive(Structure)
        dealing = Dealing(Supply(seeds, guests[ASKER].to_site, guests[ASKER].from_site), structure)
        while (images := guests[OWNER].from_site.receive(Order).images) <= structure.batch_size:
            dealing.run(images)
    finally:
        _close(wires)


def _relay(wires: Sequence[Wire], sender: int, route: Route, frame: bytes) -> bool:
    source, target = route
    if source != sender:
        return False
    for position, wire in enumerate(wires):
        if position != sender and target in (position, EVERYONE):
            wire.send(route, frame)
    return True


def _close(wires: Sequence[Wire]) -> None:
    for wire in wires:
        wire.close()
