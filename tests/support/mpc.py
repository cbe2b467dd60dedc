"""Parties to encrypted inference: over real sockets, and on seeded masks with every message recorded."""

import queue
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import product

import numpy as np

from fedward_core.identity import Identity
from fedward_core.mpc import calibration, graph
from fedward_core.mpc.dealer import Dealer
from fedward_core.mpc.messages import ASKER, Roster, Seat
from fedward_core.mpc.party import Party
from fedward_core.mpc.randomness import Supply
from fedward_core.mpc.session import Link, infer, serve
from fedward_core.mpc.wire import DEALER, EVERYONE, SITE, Channel

SITES = ("asker", "north-1", "north-2", "south-1", "east-1", "west-1")


class Consortium:
    """A running dealer and the sites above. Site `north-1` belongs to the hospital `north`."""

    def __init__(self, shortcut=False):
        self.identities = {name: Identity.generate() for name in SITES}
        self.plan = {name: identity.public_key for name, identity in self.identities.items()}
        self.known_to_dealer = dict(self.plan)
        self.dealer_identity = Identity.generate()
        self.dealer = Dealer(self.dealer_identity, lambda: self.known_to_dealer)
        self.port = self.dealer.start(shortcut=shortcut)
        self._serving = {}

    def link(self, site):
        address, dealer_key = ("127.0.0.1", self.port), self.dealer_identity.public_key
        return Link(address, "study", site, self.identities[site], dealer_key, self.plan)

    def serve(self, site, admit=None, link=None):
        stop = threading.Event()
        options = {"serves": site.partition("-")[0], "admit": admit, "stop": stop}
        thread = threading.Thread(target=serve, args=(link or self.link(site),), kwargs=options, daemon=True)
        self._serving[site] = stop, thread
        thread.start()

    def halt(self, site):
        stop, thread = self._serving.pop(site)
        stop.set()
        thread.join(30)
        assert not thread.is_alive()

    def ask(self, batches, link=None, **options):
        options = {"owner": "north", "owner_sites": ["north-1", "north-2"], "model_id": "model", **options}
        return infer(link or self.link("asker"), batches, **options)

    def close(self):
        for site in list(self._serving):
            self.halt(site)
        self.dealer.stop()


def doubling(width):
    """A program that doubles `width` features, built without torch."""
    double = graph.linear(graph.Node((1, 1, width)), 2 * np.eye(width, dtype="f"), np.zeros(width, "f"))
    return calibration.fit(
        graph.to_network(double, (width,)), np.ones((1, width), "f"), np.full((1, width), 2)
    )


def seed_of(position):
    return bytes([position + 1]) * 32


def play(count, act, deal):
    """Run `act(party)` for each of `count` parties and `deal(supply)` beside them; return each one's result."""
    routes = list(product((*range(count), DEALER), (*range(count), EVERYONE, SITE)))
    inboxes = [{route: queue.SimpleQueue() for route in routes} for _ in range(count)]

    class Line:
        def __init__(self, position):
            self.position = position

        def send(self, route, frame):
            target = ASKER if route[0] == DEALER else route[1]
            for position, inbox in enumerate(inboxes):
                if position != self.position and target in (position, EVERYONE):
                    inbox[route].put(frame)

        def receive(self, route, seconds=None):
            return inboxes[self.position][route].get(timeout=30)

    key, roster = bytes(32), Roster(study_id="study", sites=("site",) * count, hospitals=())

    def sit(position):
        line, seat = Line(position), Seat(roster=roster, position=position, seed=seed_of(position).hex())
        return act(Party(line, key, seat, Channel(line, key, (DEALER, SITE))))

    deal(Supply([seed_of(position) for position in range(count)], Channel(Line(DEALER), key, (DEALER, SITE))))
    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(sit, range(count)))


def split(values, count):
    """Additive shares modulo 2^32 of signed `values`."""
    shares = np.random.default_rng(count).integers(0, 2**32, (count, *values.shape), np.uint32)
    shares[0] += values.astype(np.int32).view(np.uint32) - shares.sum(0, dtype=np.uint32)
    return shares


def total(shares):
    """The signed values that `shares` stand for."""
    values = np.sum(shares, 0, dtype=shares[0].dtype)
    return values.view(f"i{values.itemsize}").astype(np.int64)


def looks_uniform(data):
    """Pearson's test on the bytes. Uniform bytes fail it about once in 10^13 times."""
    counts = np.bincount(np.frombuffer(data, np.uint8), minlength=256)
    assert counts.sum() >= 1024, "too few bytes to judge"
    return np.square(counts - counts.mean()).sum() / counts.mean() < 460
