"""Which values must share a scale, and which scales are public.

ReLU, pooling and sums commute with a positive factor, so the values that they join form a family with one
scale, which the owner may choose. Other layers need a public scale. Only a product can change the scale, so one
is put in wherever two needs would clash. All this follows from the layers alone.
"""

import math
from dataclasses import dataclass, replace

from fedward_core.mpc import graph
from fedward_core.mpc.fixed_point import CURVE_SCALE, GATE_SCALE, HARD_SIGMOID_SCALE, unit_length_bits
from fedward_core.mpc.graph import Value
from fedward_core.mpc.layers import (
    Clip,
    Constant,
    HardSigmoid,
    MatMul,
    Multiply,
    Product,
    Sigmoid,
    SmoothRelu,
    Softmax,
    UnitLength,
)


@dataclass(eq=False)
class Family:
    """Values that share a scale."""

    members: list[Value]
    public_scale: float | None = None


def sort_into_families(values: list[Value]) -> tuple[Value, dict[Value, Family]]:
    """Copy values that are in order. Returns the new output, which is a product, and each new value's family."""
    sorter = _Sorter(values[0])
    copies = {values[0]: values[0]}
    for value in values[1:]:
        copies[value] = sorter.add(value, [copies[source] for source in value.sources])
    return sorter.finish(copies[values[-1]]), sorter.families


class _Sorter:
    def __init__(self, start: Value) -> None:
        self._start = start
        self.families = {start: Family([start])}

    def add(self, value: Value, sources: list[Value]) -> Value:
        """A copy of `value` on `sources`, which are rescaled if they must be."""
        if isinstance(value.layer, Product | Constant):
            return self._copy(value, sources, Family([]))
        # Only products take the input, since its scale is public and its range is not checked.
        sources = [self._rescaled(source) if source is self._start else source for source in sources]
        gates = [self.families[source].public_scale == GATE_SCALE for source in sources]
        match value.layer:
            case SmoothRelu() | Clip():
                sources = [self._at(sources[0], CURVE_SCALE)]
                family = self.families[sources[0]]
            case Sigmoid() | Softmax() | HardSigmoid():
                scale = HARD_SIGMOID_SCALE if isinstance(value.layer, HardSigmoid) else CURVE_SCALE
                sources = [self._at(sources[0], scale)]
                family = Family([], GATE_SCALE)
            case UnitLength():
                # A norm needs a narrower range, which must not cost a whole residual stream its precision.
                if len(self.families[sources[0]].members) > 1 and not isinstance(sources[0].layer, Product):
                    sources = [self._rescaled(sources[0])]
                family = Family([], 2 ** unit_length_bits(value.shape[2]))
            case Multiply() | MatMul(averages=True) if any(gates):
                family = self.families[sources[1 - gates.index(True)]]
            case Multiply() | MatMul():
                factor = value.layer.factor if isinstance(value.layer, MatMul) else 1.0
                sources = [
                    self._at(source, math.sqrt(CURVE_SCALE * GATE_SCALE * factor)) for source in sources
                ]
                family = Family([], CURVE_SCALE)
            case _:
                family = self.families[sources[0]]
                sources = [self._join(source, family) for source in sources]
        return self._copy(value, sources, family)

    def finish(self, output: Value) -> Value:
        """End in a product, which alone keeps 64 bits, on a source whose scale the owner can fit to it."""
        if not isinstance(output.layer, Product):
            output = self._rescaled(output)
        if self.families[output.sources[0]].public_scale is None:
            return output
        return self._copy(output, [self._rescaled(output.sources[0])], Family([]))

    def _copy(self, value: Value, sources: list[Value], family: Family) -> Value:
        copy = replace(value, sources=tuple(sources))
        family.members.append(copy)
        self.families[copy] = family
        return copy

    def _rescaled(self, value: Value) -> Value:
        layer, weights = graph.identity(value.shape[2])
        return self._copy(graph.apply(layer, value, weights=weights), [value], Family([]))

    def _at(self, value: Value, scale: float) -> Value:
        if self.families[value].public_scale not in (None, scale):
            value = self._rescaled(value)
        self.families[value].public_scale = scale
        return value

    def _join(self, value: Value, family: Family) -> Value:
        if family.public_scale:
            value = self._at(value, family.public_scale)
        if (other := self.families[value]) is not family:
            family.members += other.members
            family.public_scale = other.public_scale
            self.families |= dict.fromkeys(other.members, family)
        return value
