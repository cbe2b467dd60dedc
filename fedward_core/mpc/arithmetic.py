"""A model on shares: what each party computes, and beside it what the dealer deals for that.

For weights W the owner announces W - B once, where B is a mask that it shares with the dealer. Each other
party hands the owner its share of x less a fresh mask a. Then, as with any Beaver triple,

    W x  =  W (x - Σa)  +  Σ (W - B) a  +  B Σa
            the owner      each other      the dealer, as shares

Two secrets x and y are opened less masks r and s, and the dealer shares r s.
"""

from functools import partial

import numpy as np

from fedward_core.mpc import comparison
from fedward_core.mpc.convolution import convolve
from fedward_core.mpc.evaluation import evaluate
from fedward_core.mpc.fixed_point import WEIGHT_BITS
from fedward_core.mpc.functions import Bilinear, Masked, apply_layer
from fedward_core.mpc.guard import Guard
from fedward_core.mpc.layers import Product
from fedward_core.mpc.messages import OWNER
from fedward_core.mpc.party import Shareholder
from fedward_core.mpc.program import Program
from fedward_core.mpc.randomness import Supply
from fedward_core.mpc.series import FourierSeries, deal_series, sum_series
from fedward_core.mpc.structure import Structure
from fedward_core.mpc.widening import centring, deal_widen, join, truncate, widen
from fedward_core.mpc.wire import EVERYONE, MAX_CONTENT

_NOTHING = np.zeros(1, np.uint64)


class Shares:
    """One party's side of `Arithmetic`. The owner gives its `program`, and the others learn the structure."""

    def __init__(self, party: Shareholder, program: Program | None = None) -> None:
        self._party = party
        self._kernels: dict[int, np.ndarray] = {}
        self._biases: dict[int, np.ndarray] = {}
        self._guard = Guard()
        if program is None:
            self.structure = party.announced_by[OWNER].receive(Structure)
            for index, shape in self.structure.weight_shapes.items():
                self._kernels[index] = party.announced_by[OWNER].receive_array(shape, np.uint64)
        else:
            self.structure = program.structure
            self._biases = {index: weights.bias for index, weights in program.weights.items()}
            party.to[EVERYONE].send(self.structure)
            for index in self.structure.weight_shapes:
                self._kernels[index] = program.weights[index].kernel
                _announce_masked(party, self._kernels[index])

    def run(self, images: int, inputs: np.ndarray | None = None) -> np.ndarray:
        """One batch. The asker gives the encoded inputs and gets what `Guard.reveal` opens."""
        # Nothing is ever sent without a fresh mask, so the asker's inputs can serve as its share.
        x = np.zeros((images, *self.structure.shapes[0]), np.uint32) if inputs is None else inputs
        self._guard = Guard()
        logits = evaluate(self.structure, partial(apply_layer, self), x)
        return self._guard.reveal(self._party, logits.reshape(images, -1))

    def plus(self, x: np.ndarray, public: int | np.ndarray) -> np.ndarray:
        return x + np.asarray(public).astype(x.dtype) if self._party.owns_model else x

    def bias(self, index: int) -> np.ndarray:
        return self._biases.get(index, _NOTHING)

    def product(self, index: int, layer: Product, x: np.ndarray) -> np.ndarray:
        party = self._party
        if self.structure.reads_input(index):
            wide = self._hand_over(x.view(np.int32).astype(np.uint64))
        else:
            # A share's low half is already random and known to the dealer, so it can stay where it is.
            low, high = widen(party, x)
            wide = join(low, self._hand_over(high))
        y = convolve(layer, wide, self._kernels[index])
        if self.structure.is_last(index):
            return y + self.bias(index) + party.dealt(y.shape, np.uint64)
        if party.owns_model:
            y += self.bias(index) + centring(WEIGHT_BITS, party.count + 1)
        if self.structure.is_checked(index):
            self.check(y)
        output = truncate(y, WEIGHT_BITS)
        output += party.dealt(y.shape)
        return output

    def relu(self, x: np.ndarray) -> np.ndarray:
        return comparison.relu(self._party, x)

    def is_negative(self, wide: np.ndarray) -> np.ndarray:
        return comparison.is_negative(self._party, wide)

    def widen(self, x: np.ndarray) -> np.ndarray:
        return join(*widen(self._party, x))

    def truncate(self, wide: np.ndarray, bits: int) -> np.ndarray:
        return truncate(self.plus(wide, centring(bits, self._party.count)), bits)

    def mask(self, wide: np.ndarray) -> Masked:
        mask = self._party.mask(wide.shape, np.uint64)
        return self._party.open(wide - mask), mask

    def multiply(self, operation: Bilinear, first: Masked, second: Masked) -> np.ndarray:
        product = operation(first[0], self.plus(second[1], second[0]))
        product += operation(first[1], second[0])
        product += self._party.dealt(product.shape, np.uint64)
        return product

    def series(self, function: FourierSeries, angles: np.ndarray) -> np.ndarray:
        return sum_series(self._party, function, angles)

    def check(self, shares: np.ndarray) -> None:
        self._guard.watch(shares)

    def _hand_over(self, share: np.ndarray) -> np.ndarray:
        """New shares of the same value, in which all but the owner's are masks that the dealer knows."""
        if self._party.owns_model:
            return self._party.collect(share, at=OWNER)
        mask = self._party.mask(share.shape, share.dtype)
        self._party.collect(share - mask, at=OWNER)
        return mask


class Dealing:
    """The dealer's side of `Arithmetic`. It walks the same structure with zeros, whose shapes alone matter."""

    def __init__(self, supply: Supply, structure: Structure) -> None:
        self._supply = supply
        self._structure = structure
        self._guard = Guard()
        self._weight_masks = {
            index: supply.streams[OWNER].draw(shape, np.uint64)
            for index, shape in structure.weight_shapes.items()
        }

    def run(self, images: int) -> None:
        """Deal for one batch."""
        self._guard = Guard()
        zeros = np.zeros((images, *self._structure.shapes[0]), np.uint32)
        evaluate(self._structure, partial(apply_layer, self), zeros)
        self._guard.deal(self._supply, images, classes=self._structure.shapes[-1][2])

    def plus(self, x: np.ndarray, public: int | np.ndarray) -> np.ndarray:
        return x

    def bias(self, index: int) -> np.ndarray:
        return _NOTHING

    def product(self, index: int, layer: Product, x: np.ndarray) -> np.ndarray:
        others = {place: stream for place, stream in enumerate(self._supply.streams) if place != OWNER}
        if self._structure.reads_input(index):
            masks = [stream.draw(x.shape, np.uint64) for stream in others.values()]
        else:
            lows = deal_widen(self._supply, x.shape)
            masks = [join(lows[place], stream.draw(x.shape)) for place, stream in others.items()]
        y = convolve(layer, sum(masks[1:], masks[0]), self._weight_masks[index])
        if self._structure.is_checked(index):
            self.check(y)
        self._supply.deal(y if self._structure.is_last(index) else truncate(y, WEIGHT_BITS))
        return np.zeros(y.shape, np.uint32)

    def relu(self, x: np.ndarray) -> np.ndarray:
        comparison.deal_relu(self._supply, x.size)
        return x

    def is_negative(self, wide: np.ndarray) -> np.ndarray:
        comparison.deal_is_negative(self._supply, wide.size)
        return wide

    def widen(self, x: np.ndarray) -> np.ndarray:
        deal_widen(self._supply, x.shape)
        return np.zeros(x.shape, np.uint64)

    def truncate(self, wide: np.ndarray, bits: int) -> np.ndarray:
        return np.zeros(wide.shape, np.uint32)

    def mask(self, wide: np.ndarray) -> Masked:
        return wide, self._supply.mask(wide.shape, dtype=np.uint64)

    def multiply(self, operation: Bilinear, first: Masked, second: Masked) -> np.ndarray:
        self._supply.deal(product := operation(first[1], second[1]))
        return np.zeros_like(product)

    def series(self, function: FourierSeries, angles: np.ndarray) -> np.ndarray:
        deal_series(self._supply, function, angles.shape)
        return np.zeros(angles.shape, np.uint64)

    def check(self, shares: np.ndarray) -> None:
        self._guard.watch(shares)


def _announce_masked(party: Shareholder, kernel: np.ndarray) -> None:
    """Send W - B a frame at a time, which stays in the processor's cache."""
    step = MAX_CONTENT // kernel.itemsize
    for piece in np.split(kernel.ravel(), range(step, kernel.size, step)):
        mask = party.mask(piece.shape, np.uint64)
        party.to[EVERYONE].send_array(np.subtract(piece, mask, out=mask))
