"""One share holder's place in a session: its masks, and its sealed channels to the others."""

import numpy as np
from numpy.typing import DTypeLike

from fedward_core.mpc.messages import ASKER, OWNER, Seat
from fedward_core.mpc.randomness import Stream
from fedward_core.mpc.wire import EVERYONE, Channel, Wire


class Party:
    def __init__(self, wire: Wire, key: bytes, seat: Seat, from_dealer: Channel) -> None:
        self.position, self.count = seat.position, len(seat.roster.sites)
        self.owns_model = seat.position == OWNER
        """The owner is also the one party that adds public values to its share."""
        self.peers = [peer for peer in range(self.count) if peer != self.position]
        self.to = {peer: Channel(wire, key, (self.position, peer)) for peer in (*self.peers, EVERYONE)}
        self.told_by = {peer: Channel(wire, key, (peer, self.position)) for peer in self.peers}
        self.announced_by = {peer: Channel(wire, key, (peer, EVERYONE)) for peer in self.peers}
        self._stream = Stream(bytes.fromhex(seat.seed))
        self._from_dealer = from_dealer

    def mask(self, shape: tuple[int, ...], dtype: DTypeLike = np.uint32) -> np.ndarray:
        """Fresh random words, known to this party and the dealer."""
        return self._stream.draw(shape, dtype)

    def dealt(self, shape: tuple[int, ...], dtype: DTypeLike = np.uint32) -> np.ndarray:
        """This party's share of the next value that the dealer dealt."""
        if self.position == ASKER:
            return self._from_dealer.receive_array(shape, dtype)
        return self._stream.draw(shape, dtype)

    def open(self, share: np.ndarray, combine: np.ufunc = np.add) -> np.ndarray:
        """Reveal a masked value to all parties, in one round."""
        self.to[EVERYONE].send_array(share)
        for channel in self.announced_by.values():
            other = channel.receive_array(share.shape, share.dtype)
            share = combine(share, other, out=other)
        return share

    def collect(self, share: np.ndarray, *, at: int) -> np.ndarray:
        """Add up the shares at one party alone. The others get their own share back."""
        if self.position != at:
            self.to[at].send_array(share)
            return share
        for channel in self.told_by.values():
            share = share + channel.receive_array(share.shape, share.dtype)
        return share
