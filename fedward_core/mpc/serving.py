"""A site answers for its hospital: as the model's owner, or as a further share holder."""

import logging
import threading
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass

from fedward_core.errors import FedwardError, IntegrityError
from fedward_core.mpc.arithmetic import Shares
from fedward_core.mpc.link import Connection, Link
from fedward_core.mpc.messages import ASKER, OWNER, Order, Purpose, Query, Seating, Verdict
from fedward_core.mpc.party import Shareholder
from fedward_core.mpc.program import Program
from fedward_core.mpc.wire import DEALER, EVERYONE, GREETING_SECONDS, SILENCE_SECONDS, SITE, LostError

MAX_SESSIONS = 32
OFFER_SECONDS = 60.0
"""An unused connection is replaced this often, so one that died silently is not kept."""
MIN_PAUSE_SECONDS = 0.1
MAX_PAUSE_SECONDS = 2.0
"""Between attempts to reach the dealer."""

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class QueryRequest:
    """A query, as the owner sees it before deciding whether to answer."""

    asker: str
    """The site that asks. It has proved its key."""
    hospital: str
    model_id: str
    images: int


Admit = Callable[[QueryRequest], Program]


def serve(link: Link, *, serves: str, admit: Admit, stop: threading.Event) -> None:
    """Answer as the hospital `serves` until `stop` is set, with each session in a thread of its own.

    `admit` is called before each query is answered. Of an error that it raises, the asker gets only the code.
    """
    sessions: dict[threading.Thread, Connection] = {}
    offer: Connection | None = None
    pause = 0.0
    complaint = ""

    def withdraw_offer_on_stop() -> None:
        stop.wait()
        if offer:
            offer.close()

    threading.Thread(target=withdraw_offer_on_stop, daemon=True).start()
    while not stop.wait(pause):
        sessions = {thread: connection for thread, connection in sessions.items() if thread.is_alive()}
        pause = min(MAX_PAUSE_SECONDS, 1.5 * pause + MIN_PAUSE_SECONDS)
        if len(sessions) >= MAX_SESSIONS:
            continue
        try:
            offer = Connection(link, Purpose(serves=serves), patience=SILENCE_SECONDS)
        except FedwardError as error:
            if not isinstance(error, LostError) and complaint != (complaint := str(error)):
                log.warning("%s cannot serve encrypted inference: %s", link.name, error)
            continue
        if stop.is_set() or not offer.wire.ready((DEALER, SITE), OFFER_SECONDS) or offer.wire.closed.is_set():
            offer.close()
            pause = MIN_PAUSE_SECONDS
            continue
        thread = threading.Thread(target=_attend, args=(offer, serves, admit), daemon=True)
        sessions[thread] = offer
        thread.start()
        pause = 0.0
    for connection in sessions.values():
        connection.close()
    for thread in sessions:
        thread.join(GREETING_SECONDS)


def _attend(connection: Connection, hospital: str, admit: Admit) -> None:
    try:
        with closing(connection):
            seat = connection.from_dealer.receive(Seating).seat
            if not seat or seat.roster.hospitals[seat.position - 1 : seat.position] != (hospital,):
                raise IntegrityError("The dealer seated this site for another hospital. Check the dealer.")
            party = connection.take(seat)
            if party.owns_model:
                _answer(connection, party, seat.roster.sites[ASKER], hospital, admit)
            else:
                _hold_shares(party)
    except LostError:
        pass  # Every session ends with the asker hanging up.
    except FedwardError as error:
        log.warning("A session of encrypted inference ended: %s", error)


def _answer(connection: Connection, party: Shareholder, asker: str, hospital: str, admit: Admit) -> None:
    shares = model_id = None
    while True:
        query = party.told_by[ASKER].receive(Query)
        # The weights' mask lasts as long as the session, so the weights must too.
        if model_id not in (None, query.model_id):
            raise IntegrityError(f"{asker} asked for a second model in one session. Check its version.")
        try:
            program = admit(QueryRequest(asker, hospital, query.model_id, query.images))
        except Exception as error:
            log.warning("Refused %s's query: %s", asker, error, exc_info=not isinstance(error, FedwardError))
            code = error.code if isinstance(error, FedwardError) else FedwardError.code
            party.to[EVERYONE].send(Verdict(images=query.images, refusal=code))
            continue
        party.to[EVERYONE].send(Verdict(images=query.images))
        if shares is None:
            connection.to_dealer.send(program.structure)
            shares = Shares(party, program)
            model_id = query.model_id
        for images in shares.structure.batch_sizes(query.images):
            connection.to_dealer.send(Order(images=images))
            shares.run(images)


def _hold_shares(party: Shareholder) -> None:
    shares = None
    while True:
        verdict = party.announced_by[OWNER].receive(Verdict)
        if verdict.refusal is None:
            shares = shares or Shares(party)
            for images in shares.structure.batch_sizes(verdict.images):
                shares.run(images)
