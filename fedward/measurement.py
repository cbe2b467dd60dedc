"""A dry run's short measurement: the real code on a few images, with throwaway keys and nothing released."""

import socket
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import cycle, islice
from pathlib import Path

import numpy as np

from fedward_core.data.images import fingerprint
from fedward_core.dp.mechanism import Mechanism
from fedward_core.he.coordinator import EncryptedSum
from fedward_core.he.packing import Width
from fedward_core.he.site import SecretKey
from fedward_core.identity import Identity
from fedward_core.models.classifier import Classifier
from fedward_core.models.features import FeatureExtractor
from fedward_core.rounds import TrainingRound
from fedward_core.training import local
from fedward_core.training.extraction import extract
from fedward_core.training.hardware import Hardware
from fedward_core.training.inputs import Examples, Inputs
from fedward_core.training.passes import rows_per_pass

LONG_ENOUGH = 0.1
"""Seconds. A measurement grows until it takes this long."""
_DISTINCT_IMAGES = 16
_MOST_IMAGES = 512
_MOST_VALUES = 2**18


@dataclass(frozen=True)
class Line:
    """What some work costs each time that it is done, and for each image in it."""

    fixed: float = 0
    each: float = 0

    def of(self, times: float, images: float) -> float:
        return times * self.fixed + images * self.each


@dataclass(frozen=True)
class Cipher:
    """The seconds for one update."""

    encrypt: float = 0
    add: float = 0
    decrypt: float = 0


def timed(work: Callable[[], object], *, on_gpu: bool = False) -> float:
    """CPU seconds over all threads, which other load on the machine hardly changes. A GPU's are wall seconds."""
    clock = time.perf_counter if on_gpu else time.process_time
    started = clock()
    work()
    return clock() - started


@dataclass(frozen=True)
class Bench:
    """Times one model's work on `images`, repeated as often as needed."""

    model: Classifier
    images: Sequence[str]
    cache: Path
    """A throwaway cache, or one that already holds the features of all `images`."""

    def extraction(self, backbone: FeatureExtractor) -> Line:
        """The cost of frozen features from a loaded `backbone`. Call it first: later calls find them cached."""

        def prepare() -> None:
            with extract(backbone, [], Hardware.detect()):
                pass

        fixed = self._timed(prepare)
        total = self._timed(partial(self._inputs, _DISTINCT_IMAGES))
        return Line(fixed, max(total - fixed, 0) / _DISTINCT_IMAGES)

    def loading(self) -> float:
        """Per image: decoding it, or hashing it to find its cached features."""
        if self.model.backbone:
            return timed(lambda: [fingerprint(image) for image in self.images]) / len(self.images)
        self._inputs(_DISTINCT_IMAGES)
        return timed(partial(self._inputs, _DISTINCT_IMAGES)) / _DISTINCT_IMAGES

    def prediction(self) -> Line:
        """One pass of the model, without gradients."""
        return self._fit(lambda examples: local.predict(self.model, examples.inputs))

    def step(self, kind: TrainingRound, mechanism: Mechanism | None) -> Line:
        """One step of training."""
        return self._fit(lambda examples: kind.rehearse_step(self.model, examples, mechanism))

    def encrypted_inference(self) -> tuple[Line, Line]:
        """The seconds of both parties and the dealer together, and the bytes to and from the dealer."""
        # These bring a compiler, which a joint study does without.
        from fedward_core.mpc.classifiers import front_of, program_of
        from fedward_core.mpc.dealer import Dealer
        from fedward_core.mpc.session import Link, infer, serve

        program = program_of(self.model)
        front = front_of(self.model)
        identity, sites = Identity.generate(), {name: Identity.generate() for name in ("asker", "owner")}
        members = {name: site.public_key for name, site in sites.items()}
        dealer, stop = Dealer(identity, lambda: members), threading.Event()
        with ExitStack() as stack:
            stack.callback(dealer.stop)
            port, carried = stack.enter_context(_counting_relay(dealer.start()))
            asker, owner = (
                Link(("127.0.0.1", port), "dry run", name, site, identity.public_key, members)
                for name, site in sites.items()
            )
            serving = threading.Thread(
                target=partial(serve, owner, serves="owner", admit=lambda _: program, stop=stop), daemon=True
            )
            serving.start()
            stack.callback(serving.join)
            stack.callback(stop.set)

            def ask(count: int) -> tuple[float, float]:
                batches = map(front, list(self._inputs(count).batches(count)))
                before = sum(carried)
                answers = infer(asker, batches, owner="owner", owner_sites=["owner"], model_id="dry run")
                return timed(lambda: list(answers)), sum(carried) - before

            ask(1)  # Loads the compiled kernels.
            count = max(3, min(program.structure.batch_size, 32))
            one, many = ask(1), ask(count)
        slopes = [max(more - less, 0) / (count - 1) for less, more in zip(one, many, strict=True)]
        seconds, traffic = (Line(max(less - each, 0), each) for less, each in zip(one, slopes, strict=True))
        return seconds, traffic

    def _fit(self, work: Callable[[Examples], object]) -> Line:
        """Time `work` on no images, then on more and more until it takes long enough to measure."""

        def seconds(count: int) -> float:
            examples = Examples(
                self._inputs(count), self.model.task.labels_of_classes(np.arange(count) % 2), np.arange(count)
            )
            return self._timed(partial(work, examples))

        count = rows_per_pass(self.model.input_shape)
        seconds(count)  # The first pass of a shape pays for choosing kernels.
        fixed = seconds(0)
        while (total := seconds(count)) < LONG_ENOUGH and count < _MOST_IMAGES:
            count = min(4 * count, _MOST_IMAGES)
        return Line(fixed, max(total - fixed, 0) / count)

    def _inputs(self, count: int) -> Inputs:
        return Inputs(self.model, list(islice(cycle(self.images[:_DISTINCT_IMAGES]), count)), self.cache)

    def _timed(self, work: Callable[[], object]) -> float:
        return timed(work, on_gpu=Hardware.detect().device.type != "cpu")


def cipher(length: int, width: Width) -> Cipher:
    """Measured on up to 2^18 values; the time grows in proportion."""
    key, values = SecretKey.generate(), np.zeros(min(length, _MOST_VALUES), np.int64)
    encrypt, total = partial(key.encrypt, values, width, bound=1), EncryptedSum(len(values), width)
    upload = encrypt()
    adding = timed(partial(total.add, upload))
    summed = total.to_bytes()
    measured = (timed(encrypt), adding, timed(partial(key.decrypt, summed)))
    return Cipher(*(value * length / len(values) for value in measured))


@contextmanager
def _counting_relay(target: int) -> Iterator[tuple[int, list[int]]]:
    """A loopback port that passes everything on to `target`, and the sizes of the pieces that it passed."""
    carried: list[int] = []

    def carry(source: socket.socket, sink: socket.socket) -> None:
        with source, suppress(OSError):
            while piece := source.recv(2**20):
                carried.append(len(piece))
                sink.sendall(piece)
            sink.shutdown(socket.SHUT_RDWR)

    def accept(listener: socket.socket) -> None:
        with suppress(OSError):
            while True:
                ends = listener.accept()[0], socket.create_connection(("127.0.0.1", target))
                for source, sink in (ends, ends[::-1]):
                    source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=carry, args=(source, sink), daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept, args=(listener,), daemon=True).start()
        try:
            yield listener.getsockname()[1], carried
        finally:
            with suppress(OSError):
                listener.shutdown(socket.SHUT_RDWR)  # Closing alone would not wake the thread.
