"""One share holder's place in a session: its masks, and its sealed channels to the others."""

import hmac

import numpy as np
from numpy.typing import DTypeLike

from fedward_core.mpc.messages import ASKER, OWNER, Receipt, Seat
from fedward_core.mpc.randomness import RECEIPT_BYTES, Stream
from fedward_core.mpc.wire import EVERYONE, Channel, Wire


class Shareholder:
    """The asker, the owner or a further party."""

    def __init__(self, wire: Wire, key: bytes, seat: Seat, from_dealer: Channel, to_dealer: Channel) -> None:
        self.position = seat.position
        self.count = len(seat.roster.sites)
        self.owns_model = seat.position == OWNER
        """The owner is also the one party that adds public values to its share."""
        self.peers = [peer for peer in range(self.count) if peer != self.position]
        self.to = {peer: Channel(wire, key, (self.position, peer)) for peer in (*self.peers, EVERYONE)}
        self.told_by = {peer: Channel(wire, key, (peer, self.position)) for peer in self.peers}
        self.announced_by = {peer: Channel(wire, key, (peer, EVERYONE)) for peer in self.peers}
        self.hash_key = hmac.digest(key, b"range checks", "sha256")
        """The same at every party, and new for each session."""
        self._stream = Stream(bytes.fromhex(seat.seed))
        self._from_dealer = from_dealer
        self._to_dealer = to_dealer
        self._used_since_receipt = 0

    def mask(self, shape: tuple[int, ...], dtype: DTypeLike = np.uint32) -> np.ndarray:
        """Fresh random words, known to this party and the dealer."""
        return self._stream.draw(shape, dtype)

    def dealt(self, shape: tuple[int, ...], dtype: DTypeLike = np.uint32) -> np.ndarray:
        """This party's share of the next value that the dealer dealt."""
        if self.position != ASKER:
            return self._stream.draw(shape, dtype)
        share = self._from_dealer.receive_array(shape, dtype)
        receipts, self._used_since_receipt = divmod(self._used_since_receipt + share.nbytes, RECEIPT_BYTES)
        for _ in range(receipts):
            self._to_dealer.send(Receipt())
        return share

    def open(self, share: np.ndarray, combine: np.ufunc = np.add) -> np.ndarray:
        """Reveal a masked value to all parties, in one round."""
        self.announce(share)
        return self.gather(share, combine)

    def announce(self, share: np.ndarray) -> None:
        """The first half of `open`. Announcing several values before gathering any takes one round."""
        self.to[EVERYONE].send_array(share)

    def gather(self, share: np.ndarray, combine: np.ufunc = np.add) -> np.ndarray:
        """The second half of `open`."""
        for channel in self.announced_by.values():
            other = channel.receive_array(share.shape, share.dtype)
            share = combine(share, other, out=other)
        return share

    def collect(self, share: np.ndarray, combine: np.ufunc = np.add, *, at: int) -> np.ndarray:
        """Add up the shares at one party alone. The others get their own share back."""
        if self.position != at:
            self.to[at].send_array(share)
            return share
        for channel in self.told_by.values():
            other = channel.receive_array(share.shape, share.dtype)
            share = combine(share, other, out=other)
        return share
