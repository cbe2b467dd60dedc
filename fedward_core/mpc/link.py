"""How a site reaches the dealer, and through it the other parties. Sites only ever connect outward."""

from collections.abc import Mapping
from dataclasses import dataclass

from fedward_core.allocator import keep_freed_memory
from fedward_core.errors import PolicyError
from fedward_core.identity import Identity
from fedward_core.mpc.handshake import agree, turn_away
from fedward_core.mpc.messages import ASKER, Hello, Purpose, Seat
from fedward_core.mpc.party import Shareholder
from fedward_core.mpc.wire import DEALER, SITE, Channel, LostError, connect


@dataclass(frozen=True)
class Link:
    """All that a site needs to take part in encrypted inference."""

    address: tuple[str, int]
    """The host and port of the dealer."""
    study_id: str
    name: str
    """The name of this site."""
    identity: Identity
    dealer_key: str
    """The public key of whoever runs the dealer."""
    members: Mapping[str, str]
    """Each site's public key, from the plan. No key is ever taken from the dealer."""


class Connection:
    """A site's authenticated connection to the dealer, good for one session."""

    def __init__(self, link: Link, purpose: Purpose, *, patience: float) -> None:
        self._link = link
        hello = Hello(study_id=link.study_id, site=link.name)
        self.wire = connect(link.address, patience=patience)
        try:
            self.wire.send((SITE, DEALER), hello.model_dump_json().encode())
            key = agree(self.wire, link.identity, SITE, {DEALER: link.dealer_key}, hello)
            self.to_dealer = Channel(self.wire, key, (SITE, DEALER))
            self.from_dealer = Channel(self.wire, key, (DEALER, SITE))
            self.to_dealer.send(purpose)
        except LostError:
            self.close()
            raise LostError(silent=DEALER) from None
        except BaseException:
            self.close()
            raise

    def take(self, seat: Seat) -> Shareholder:
        """Agree on a key with the other parties, which the dealer does not get."""
        keep_freed_memory()
        link = self._link
        roster = seat.roster
        peers = {position: site for position, site in enumerate(roster.sites) if position != seat.position}
        if strangers := [site for site in peers.values() if site not in link.members]:
            if seat.position != ASKER:
                turn_away(self.wire, seat.position, ASKER)
            raise PolicyError(f"{strangers[0]!r} is not in the plan, so {link.name} shares nothing with it.")
        keys = {position: link.members[site] for position, site in peers.items()}
        context = roster.model_copy(update={"study_id": link.study_id})
        key = agree(self.wire, link.identity, seat.position, keys, context)
        return Shareholder(self.wire, key, seat, self.from_dealer, self.to_dealer)

    def close(self) -> None:
        """Hang up, which ends the session for every party."""
        self.wire.close()
