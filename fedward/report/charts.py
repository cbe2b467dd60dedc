"""Where the lines and ticks of a chart go. `templates/parts.html` draws them as SVG."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

LEFT, RIGHT, TOP, BOTTOM = 44, 346, 10, 196
"""The plot's edges, on a canvas of 360 x 236."""
COLOURS = 9
"""More lines than this cannot be told apart, so they are drawn in grey."""
_MOST_POINTS = 200

Points = Sequence[tuple[float, float]]


@dataclass(frozen=True)
class Axis:
    """It runs from the first tick to the last. `style` formats their labels."""

    title: str
    ticks: tuple[float, ...]
    style: str = "g"

    @classmethod
    def over(cls, title: str, values: Sequence[float], style: str = "g", *, finest: float = 0.01) -> Self:
        """Round ticks that span `values`."""
        low, high = min(values), max(values)
        rough = max((high - low) / 5, finest)
        decade = 10 ** math.floor(math.log10(rough))
        step = next(factor * decade for factor in (1, 2, 5, 10) if factor * decade >= rough * 0.999)
        first, last = math.floor(low / step + 1e-6), math.ceil(high / step - 1e-6)
        if first == last:
            first, last = (first - 1, last) if first else (0, 1)
        return cls(title, tuple(round(index * step, 9) for index in range(first, last + 1)), style)

    @classmethod
    def share(cls, title: str) -> Self:
        return cls(title, (0, 0.25, 0.5, 0.75, 1), ".0%")

    def place(self, value: float, start: float, end: float) -> float:
        return round(start + (end - start) * (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0]), 1)

    def labels(self, start: float, end: float) -> list[tuple[float, str]]:
        return [(self.place(tick, start, end), format(tick, self.style)) for tick in self.ticks]


@dataclass(frozen=True)
class Chart:
    """Named lines on two axes."""

    title: str
    x: Axis
    y: Axis
    lines: Mapping[str, Points]
    guide: Points = ()
    """A dashed line to judge by, such as chance or a limit."""
    dots: bool = False
    overall: Points = ()
    """The mean of the lines, drawn bold."""

    def placed(self, points: Points) -> list[tuple[float, float]]:
        """The points on the canvas. A long line is thinned, and keeps both its ends."""
        kept = [*points[: -1 : math.ceil(len(points) / _MOST_POINTS)], points[-1]]
        return [(self.x.place(x, LEFT, RIGHT), self.y.place(y, BOTTOM, TOP)) for x, y in kept]


def by_round(
    title: str,
    y: str,
    lines: Mapping[str, Points],
    style: str = "g",
    *,
    limit: float | None = None,
    overall: Points = (),
) -> Chart:
    """Values by round. With a `limit`, the axis runs from 0 to a dashed line there."""
    rounds, values = zip(*(point for line in lines.values() for point in line), strict=True)
    x = Axis.over("Round", rounds, finest=1)
    guide = () if limit is None else ((x.ticks[0], limit), (x.ticks[-1], limit))
    span = values if limit is None else (0, limit)
    return Chart(
        title, x, Axis.over(y, span, style), lines, guide, dots=len(set(rounds)) <= 10, overall=overall
    )


def against_diagonal(title: str, x: str, y: str, lines: Mapping[str, Points], *, dots: bool = False) -> Chart:
    return Chart(title, Axis.share(x), Axis.share(y), lines, ((0, 0), (1, 1)), dots)
