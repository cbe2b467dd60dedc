"""A model on shares: what each party computes, and beside it what the dealer deals for that.

Between layers a value is shared by addition modulo 2^32. A product widens it to 64 bits, multiplies, and
has each party keep its share's top half. That truncation cannot wrap, since 2^64 becomes exactly 2^32: it
only loses the carries from the lower halves, at most (parties + 1) / 2 units either way once centred.

For weights W the owner announces W - B once, where B is a mask that it shares with the dealer. Each other
party hands the owner its share of x less a fresh mask a. Then, as with any Beaver triple,

    W x  =  W (x - Σa)  +  Σ (W - B) a  +  B Σa
            the owner      each other      the dealer, as shares
"""

import numpy as np

from fedward_core.mpc import comparison
from fedward_core.mpc.layers import convolve, evaluate, weighted_sums
from fedward_core.mpc.messages import ASKER, OWNER
from fedward_core.mpc.party import Party
from fedward_core.mpc.program import LIMIT, WEIGHT_SCALE, Program
from fedward_core.mpc.randomness import Supply
from fedward_core.mpc.structure import Mean, Product, Structure
from fedward_core.mpc.wire import EVERYONE, MAX_CONTENT


class Shares:
    """One party's side. The owner gives its `program`, and the others learn the structure from it."""

    def __init__(self, party: Party, program: Program | None = None) -> None:
        self._party = party
        self._kernels: dict[int, np.ndarray] = {}
        self._biases: dict[int, np.ndarray] = {}
        if program is None:
            self.structure = party.announced_by[OWNER].receive(Structure)
            for index, shape in self.structure.weight_shapes.items():
                self._kernels[index] = party.announced_by[OWNER].receive_array(shape, np.uint64)
        else:
            self.structure = program.structure
            party.to[EVERYONE].send(self.structure)
            for index in self.structure.weight_shapes:
                self._kernels[index] = program.weights[index].kernel
                self._biases[index] = program.weights[index].bias
                _announce_masked(party, self._kernels[index])

    def run(self, images: int, inputs: np.ndarray | None = None) -> np.ndarray:
        """One batch. The asker gives the encoded inputs and gets the logits; the others hold only shares."""
        # Nothing is ever sent without a fresh mask, so the asker's inputs can serve as its share.
        x = np.zeros((images, *self.structure.shapes[0]), np.uint32) if inputs is None else inputs
        return self._party.collect(evaluate(self.structure, self, x), at=ASKER)

    def product(self, index: int, layer: Product, x: np.ndarray) -> np.ndarray:
        party = self._party
        low, high = widen(party, x)
        # A share's low half is already random and known to the dealer, so only the high half is handed over.
        if party.owns_model:
            high = party.collect(high, at=OWNER)
        else:
            mask = party.mask(x.shape)
            party.collect(high - mask, at=OWNER)
            high = mask
        y = convolve(layer, _join(low, high), self._kernels[index])
        if party.owns_model:
            y += self._biases[index]
        if index == len(self.structure.steps) - 1:
            return y + party.dealt(y.shape, np.uint64)
        return _truncate(party, y, addends=party.count + 1) + party.dealt(y.shape)

    def mean(self, layer: Mean, x: np.ndarray) -> np.ndarray:
        factors = np.array([WEIGHT_SCALE // divisor for divisor in layer.divisors], np.uint64)
        y = weighted_sums(layer, _join(*widen(self._party, x)), factors)
        return _truncate(self._party, y, addends=self._party.count)

    def relu(self, x: np.ndarray) -> np.ndarray:
        return comparison.relu(self._party, x)


class Dealing:
    """The dealer's side. It walks the same structure with zeros, of which only the shapes matter."""

    def __init__(self, supply: Supply, structure: Structure) -> None:
        self._supply, self._structure = supply, structure
        self._weight_masks = {
            index: supply.streams[OWNER].draw(shape, np.uint64)
            for index, shape in structure.weight_shapes.items()
        }

    def run(self, images: int) -> None:
        evaluate(self._structure, self, np.zeros((images, *self._structure.shapes[0]), np.uint32))

    def product(self, index: int, layer: Product, x: np.ndarray) -> np.ndarray:
        lows = deal_widen(self._supply, x.shape)
        first, *others = (
            _join(lows[position], stream.draw(x.shape))
            for position, stream in enumerate(self._supply.streams)
            if position != OWNER
        )
        y = convolve(layer, sum(others, first), self._weight_masks[index])
        self._supply.deal(y if index == len(self._structure.steps) - 1 else _top(y))
        return np.zeros(y.shape, np.uint32)

    def mean(self, layer: Mean, x: np.ndarray) -> np.ndarray:
        deal_widen(self._supply, x.shape)
        return np.zeros((len(x), *layer.output(x.shape[1:])), np.uint32)

    def relu(self, x: np.ndarray) -> np.ndarray:
        comparison.deal_relu(self._supply, x.size)
        return x


def widen(party: Party, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Shares of the same values modulo 2^64, as `low + 2^32 high`. Exact within ±LIMIT, in one round.

    The parties open c = x + LIMIT - r. Since x + LIMIT < 2^31, c + r wraps exactly if either has its top bit
    set, and the dealer has shared the correction for both cases of c.
    """
    mask = party.mask(x.shape)
    opened = party.open(x - mask)
    opened += LIMIT
    high, change_if_set = party.dealt((2, *x.shape))
    change_if_set *= opened >> 31
    high += change_if_set
    if not party.owns_model:
        return mask, high
    low = np.add(mask, opened, dtype=np.uint64)
    low -= LIMIT
    return low, high


def deal_widen(supply: Supply, shape: tuple[int, ...]) -> list[np.ndarray]:
    """Returns each party's mask."""
    masks = supply.masks(shape)
    total, corrections = masks[0].copy(), np.zeros((2, *shape), np.uint32)
    for mask in masks[1:]:
        total += mask
        corrections[0] -= total < mask
    total >>= 31
    corrections[0] -= total
    np.subtract(total, 1, out=corrections[1])
    supply.deal(corrections)
    return masks


def _announce_masked(party: Party, kernel: np.ndarray) -> None:
    # A frame at a time, which stays in the processor's cache.
    flat, step = kernel.ravel(), MAX_CONTENT // kernel.itemsize
    for start in range(0, flat.size, step):
        piece = flat[start : start + step]
        mask = party.mask(piece.shape, np.uint64)
        party.to[EVERYONE].send_array(np.subtract(piece, mask, out=mask))


def _join(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    wide = np.left_shift(high, 32, dtype=np.uint64)
    wide += low
    return wide


def _top(wide: np.ndarray) -> np.ndarray:
    return wide.view(np.uint32)[..., 1::2]


def _truncate(party: Party, y: np.ndarray, *, addends: int) -> np.ndarray:
    if party.owns_model:
        y += addends * WEIGHT_SCALE // 2  # Each addend rounds down, by half a unit on average.
    return _top(y)
