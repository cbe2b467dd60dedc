"""A site gets another hospital's logits for its own images. Nobody else learns the images or the logits."""

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from types import MappingProxyType

import numpy as np

from fedward_core.errors import DataError, FedwardError, IntegrityError, PlanError, UnreachableError
from fedward_core.mpc.arithmetic import Shares
from fedward_core.mpc.link import Connection, Link
from fedward_core.mpc.messages import (
    ASKER,
    MAX_IMAGES,
    MAX_PARTIES,
    OWNER,
    Purpose,
    Query,
    Seat,
    Seating,
    Verdict,
    WantedHospital,
)
from fedward_core.mpc.party import Shareholder
from fedward_core.mpc.program import check_inputs, decode_logits, encode_inputs
from fedward_core.mpc.wire import DEALER, GREETING_SECONDS, LostError

MIN_PATIENCE_SECONDS = 60.0
"""A party that is connected may think for this long, or for the deadline if that is longer."""
PAUSE_SECONDS = 0.1
MAX_SETBACKS = 3
"""How many admitted queries in a row may be lost without a finished batch. Each of them was charged."""


def infer(
    link: Link,
    batches: Iterable[np.ndarray],
    *,
    owner: str,
    owner_sites: Sequence[str],
    model_id: str,
    others: Mapping[str, Sequence[str]] = MappingProxyType({}),
    deadline: float = 60,
) -> Iterator[np.ndarray]:
    """Yield the logits of the hospital `owner`'s model for each batch of normalised images or features.

    The logits of an image are NaN if it was flagged, because a value left the range that encryption can hold.

    One of `owner_sites` serves, and one site of each hospital in `others` holds shares as well. A party that
    is offline or lost gets `deadline` seconds to return, and the work goes on from the last finished batch.
    """
    if owner in others or len(others) + 2 > MAX_PARTIES:
        raise PlanError(f"Encrypted inference takes up to {MAX_PARTIES} parties, the model's owner once.")
    hospitals = {owner: owner_sites, **others}
    wants = tuple(WantedHospital(hospital=name, sites=tuple(sites)) for name, sites in hospitals.items())
    with closing(_Asker(link, wants, model_id, deadline)) as asker:
        for batch in batches:
            check_inputs(batch)
            yield np.concatenate(list(asker.logits(batch)))


class _Asker:
    """Keeps one session open, and starts another, with new masks, when that is lost."""

    def __init__(self, link: Link, wants: tuple[WantedHospital, ...], model_id: str, deadline: float) -> None:
        self._link = link
        self._wants = wants
        self._model_id = model_id
        self._deadline = deadline
        self._connection: Connection | None = None
        self._party: Shareholder | None = None
        self._shares: Shares | None = None
        self._setbacks = 0

    def logits(self, batch: np.ndarray) -> Iterator[np.ndarray]:
        give_up = None
        while True:
            try:
                for logits in self._query(batch[:MAX_IMAGES]):
                    batch = batch[len(logits) :]
                    give_up = None
                    self._setbacks = 0
                    yield logits
                if not len(batch):
                    return
            except LostError as lost:
                self.close()
                give_up = give_up or time.monotonic() + self._deadline
                if time.monotonic() >= give_up or self._setbacks >= MAX_SETBACKS:
                    raise UnreachableError(self._describe(lost)) from None
                time.sleep(PAUSE_SECONDS)

    def close(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = self._party = self._shares = None

    def _query(self, batch: np.ndarray) -> Iterator[np.ndarray]:
        party = self._party = self._party or self._join()
        party.to[OWNER].send(Query(model_id=self._model_id, images=len(batch)))
        if code := party.announced_by[OWNER].receive(Verdict).refusal:
            kind = next((kind for kind in FedwardError.__subclasses__() if kind.code == code), FedwardError)
            raise kind(
                f"{self._wants[0].hospital} refused to answer with model {self._model_id[:16]} "
                f"({kind.code}). Its operator's log has the reason."
            )
        self._setbacks += 1
        shares = self._shares = self._shares or Shares(party)
        if batch.shape[1:] != shares.structure.input_shape:
            raise DataError(
                f"{self._wants[0].hospital}'s model takes inputs of shape {shares.structure.input_shape}, "
                f"not {batch.shape[1:]}. Prepare them with that model's settings."
            )
        if not len(batch):
            yield np.empty((0, shares.structure.shapes[-1][2]))
        for images in shares.structure.batch_sizes(len(batch)):
            inputs, flagged = encode_inputs(batch[:images], shares.structure)
            yield decode_logits(shares.run(images, inputs), flagged)
            batch = batch[images:]

    def _join(self) -> Shareholder:
        patience = max(self._deadline, MIN_PATIENCE_SECONDS)
        self._connection = Connection(self._link, Purpose(wants=self._wants), patience=patience)
        seating = self._connection.from_dealer.receive(Seating, GREETING_SECONDS)
        for position, wanted in enumerate(self._wants, start=OWNER):
            if wanted.hospital == seating.offline:
                raise LostError(silent=position)
        if not seating.seat or not self._is_as_wanted(seating.seat):
            raise IntegrityError("The dealer brought other sites than those asked for. Check the dealer.")
        return self._connection.take(seating.seat)

    def _is_as_wanted(self, seat: Seat) -> bool:
        me, *sites = seat.roster.sites
        return (
            (seat.position, me, len(sites)) == (ASKER, self._link.name, len(self._wants))
            and seat.roster.hospitals == tuple(wanted.hospital for wanted in self._wants)
            and all(site in wanted.sites for site, wanted in zip(sites, self._wants, strict=True))
        )

    def _describe(self, lost: LostError) -> str:
        if lost.silent == DEALER:
            host, port = self._link.address
            return (
                f"The dealer at {host}:{port} is offline, so {self._wants[0].hospital} cannot be asked. "
                "Start it and try again."
            )
        if lost.silent is None:
            hospitals = ", ".join(wanted.hospital for wanted in self._wants)
            return f"The connection to {hospitals} keeps breaking. Check their sites and the dealer."
        wanted = self._wants[lost.silent - OWNER]
        return (
            f"{wanted.hospital} is offline: none of its sites ({', '.join(wanted.sites)}) answered within "
            f"{self._deadline:g} s. Ask its operator to start one, and try again."
        )
