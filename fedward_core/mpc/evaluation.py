"""The walk through a circuit, and the layers that are the same on shares as on plain numbers."""

from collections import deque
from collections.abc import Callable, Iterator

import numpy as np
from numpy.lib.stride_tricks import as_strided

from fedward_core.mpc.layers import Concat, Constant, Max, Mean, Rearrange
from fedward_core.mpc.structure import Circuit

ApplyLayer = Callable[..., np.ndarray]
"""Takes a step's index, its layer and its sources, and gives its output."""


def walk(circuit: Circuit, apply: ApplyLayer, inputs: np.ndarray) -> Iterator[np.ndarray]:
    """Yield each step's output, holding only the values that a later step needs."""
    last_use = {source: index for index, step in enumerate(circuit.steps) for source in step.sources}
    values = {0: inputs}
    for index, step in enumerate(circuit.steps):
        sources = [values[source] for source in step.sources]
        match step.layer:
            case Rearrange():
                output = _rearrange(step.layer, sources[0])
            case Concat():
                output = np.concatenate(sources, axis=-1)
            case Constant():
                output = apply(index, step.layer)[None].repeat(len(inputs), axis=0)
            case _:
                output = apply(index, step.layer, *sources)
        values = {key: value for key, value in values.items() if last_use.get(key, 0) > index}
        values[index + 1] = output
        yield output


def evaluate(circuit: Circuit, apply: ApplyLayer, inputs: np.ndarray) -> np.ndarray:
    """The last step's output."""
    return deque(walk(circuit, apply, inputs), maxlen=1).pop()


def weighted_sums(layer: Mean, x: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """Each window's sum times its factor."""
    sums = [x.take(window, layer.axis + 1).sum(layer.axis + 1) for window in layer.windows]
    return np.stack([total * factor for total, factor in zip(sums, factors, strict=True)], layer.axis + 1)


def window_entries(layer: Max, x: np.ndarray) -> np.ndarray:
    """The entries of each window, along a new first axis. A short window repeats its last entry."""
    places = range(max(map(len, layer.windows)))
    entries = [[window[min(place, len(window) - 1)] for window in layer.windows] for place in places]
    return np.moveaxis(x.take(entries, layer.axis + 1), layer.axis + 1, 0)


def _rearrange(layer: Rearrange, x: np.ndarray) -> np.ndarray:
    flat = np.ascontiguousarray(x).reshape(len(x), -1)
    counts = (len(x), *(count for count, _ in layer.loops))
    strides = (flat.strides[0], *(stride * x.itemsize for _, stride in layer.loops))
    return np.ascontiguousarray(as_strided(flat[:, layer.start :], counts, strides)).reshape(-1, *layer.shape)
