"""Parties to encrypted inference: over real sockets, and on seeded masks with every message recorded."""

import queue
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from fedward_core.identity import Identity
from fedward_core.mpc.arithmetic import Dealing, Shares
from fedward_core.mpc.convolution import pack
from fedward_core.mpc.dealer import Dealer
from fedward_core.mpc.layers import Product
from fedward_core.mpc.messages import ASKER, Roster, Seat
from fedward_core.mpc.party import Shareholder
from fedward_core.mpc.program import LayerWeights, Program, decode_logits, encode_inputs
from fedward_core.mpc.randomness import Supply
from fedward_core.mpc.session import Link, infer, serve
from fedward_core.mpc.structure import LayerStep, Structure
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


def chain(input_shape, *layers):
    """A program of layers in sequence, in which a matrix of integers stands for a product."""
    steps, weights = [], {}
    for index, layer in enumerate(layers):
        if isinstance(layer, np.ndarray):
            matrix, layer = layer, Product(channels=len(layer))
            weights[index] = LayerWeights(
                pack(layer, matrix).view(np.uint64), np.zeros(len(matrix), np.uint64)
            )
        steps.append(LayerStep(layer=layer, sources=(index,) * layer.arity))
    return Program(Structure(input_shape=input_shape, steps=tuple(steps)), weights)


def doubling(width):
    """A program that doubles `width` features, built without torch."""
    return chain((width,), np.eye(width, dtype=np.int64) * 2**21)


def seed_of(position):
    return bytes([position + 1]) * 32


def play(count, act, deal):
    """Run `act(party)` for each of `count` parties and `deal(supply)` beside them; return each one's result."""
    inboxes = {}

    class Line:
        def __init__(self, position):
            self.position = position

        def send(self, route, frame):
            target = ASKER if route[0] == DEALER else route[1]
            for position in (*range(count), DEALER):
                if position != self.position and target in (position, EVERYONE):
                    inboxes.setdefault((position, route), queue.SimpleQueue()).put(frame)

        def receive(self, route, seconds=None):
            return inboxes.setdefault((self.position, route), queue.SimpleQueue()).get(timeout=30)

    key, roster = bytes(32), Roster(study_id="study", sites=("site",) * count, hospitals=())

    def with_dealer(line):
        return Channel(line, key, (DEALER, SITE)), Channel(line, key, (SITE, DEALER))

    def sit(position):
        line, seat = Line(position), Seat(roster=roster, position=position, seed=seed_of(position).hex())
        return act(Shareholder(line, key, seat, *with_dealer(line)))

    with ThreadPoolExecutor(count) as pool:
        results = pool.map(sit, range(count))
        deal(Supply([seed_of(position) for position in range(count)], *with_dealer(Line(DEALER))))
        return list(results)


def run(program, inputs, count=2, batches=1):
    """Each party's words after the last of `batches` runs on the same integer inputs."""
    inputs = inputs.astype(np.int32).view(np.uint32).reshape(-1, *program.structure.shapes[0])

    def act(party):
        shares = Shares(party, program if party.owns_model else None)
        return [shares.run(len(inputs), inputs if party.position == ASKER else None) for _ in range(batches)][
            -1
        ]

    def deal(supply):
        dealing = Dealing(supply, program.structure)
        for _ in range(batches):
            dealing.run(len(inputs))

    return play(count, act, deal)


def encrypted_logits(program, batch, count=2):
    """What `infer` gives, without connections."""
    inputs, flagged = encode_inputs(batch, program.structure)
    return decode_logits(run(program, inputs, count)[ASKER], flagged)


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
