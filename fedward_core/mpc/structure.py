"""The public half of a model: its layers and how they connect. Every party and the dealer learn it.

Values are laid out as (image, height, width, channel). A vector of features is a map of one pixel.
"""

import math
from functools import cached_property
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from fedward_core.mpc.kernel import PANEL
from fedward_core.schema import Schema

MAX_STEPS = 4096
MAX_WEIGHTS = 2**28
MAX_VALUES = 2**26
"""Of all steps together, for one image. ResNet50 at 224 px has about half as many."""
BATCH_VALUES = 2**23
"""A batch has as many images as keep it below this many values, which bounds every party's memory."""

Shape = tuple[int, int, int]
Size = Annotated[int, Field(ge=1, le=MAX_VALUES)]
Index = Annotated[int, Field(ge=0, le=MAX_VALUES)]
Window = Annotated[tuple[Index, ...], Field(min_length=1)]


class Layer(Schema):
    def output(self, shape: Shape) -> Shape:
        return shape

    def workload(self, shape: Shape) -> int:
        """How many values of one image the layer holds at once."""
        return math.prod(self.output(shape))


class Product(Layer):
    """A convolution by secret weights, plus a secret bias. A linear layer is one of 1 x 1."""

    kind: Literal["product"] = "product"
    channels: Size
    kernel: tuple[Size, Size] = (1, 1)
    stride: tuple[Size, Size] = (1, 1)
    padding: tuple[Index, Index] = (0, 0)
    dilation: tuple[Size, Size] = (1, 1)
    groups: Size = 1

    def output(self, shape: Shape) -> Shape:
        if shape[2] % self.groups or self.channels % self.groups:
            raise ValueError("a convolution's groups do not divide its channels")
        axes = zip(shape[:2], self.kernel, self.stride, self.padding, self.dilation, strict=True)
        height, width = ((size + 2 * pad - gap * (k - 1) - 1) // step + 1 for size, k, step, pad, gap in axes)
        return height, width, self.channels

    def workload(self, shape: Shape) -> int:
        padded = (shape[0] + 2 * self.padding[0]) * (shape[1] + 2 * self.padding[1]) * shape[2]
        return max(padded, super().workload(shape))

    def weight_shape(self, shape: Shape) -> tuple[int, int, int, int]:
        """(group, panel, tap, channel within the panel), for an input of `shape`."""
        panels = math.ceil(self.channels / self.groups / PANEL)
        return self.groups, panels, math.prod(self.kernel) * shape[2] // self.groups, PANEL


class Pool(Layer):
    """Pooling along one axis. A layer that pools both is two of these."""

    axis: Literal[0, 1]
    windows: Annotated[tuple[Window, ...], Field(min_length=1)]
    """For each output position, the input positions that it covers."""

    def output(self, shape: Shape) -> Shape:
        height, width, channels = shape
        if max(map(max, self.windows)) >= shape[self.axis]:
            raise ValueError("a pooling window lies outside its input")
        return (height, len(self.windows), channels) if self.axis else (len(self.windows), width, channels)

    def workload(self, shape: Shape) -> int:
        return super().workload(shape) * max(map(len, self.windows))


class Max(Pool):
    kind: Literal["max"] = "max"


class Mean(Pool):
    kind: Literal["mean"] = "mean"
    divisors: tuple[Size, ...]
    """One per window: its length, or more where zero padding counts."""

    @model_validator(mode="after")
    def _refuse_growth(self) -> Self:
        if any(len(window) > divisor for window, divisor in zip(self.windows, self.divisors, strict=True)):
            raise ValueError("an average divides by less than its window's length")
        return self


class Relu(Layer):
    kind: Literal["relu"] = "relu"


class Sum(Layer):
    kind: Literal["sum"] = "sum"


class Reshape(Layer):
    """Flatten or unflatten, in PyTorch's channels-first order."""

    kind: Literal["reshape"] = "reshape"
    shape: tuple[Size, Size, Size]

    def output(self, shape: Shape) -> Shape:
        if math.prod(shape) != math.prod(self.shape):
            raise ValueError("a reshape changes the number of values")
        return self.shape


AnyLayer = Product | Max | Mean | Relu | Sum | Reshape


class Step(Schema):
    layer: Annotated[AnyLayer, Field(discriminator="kind")]
    sources: tuple[Index, ...]
    """Value 0 is the input, and value i + 1 is the output of step i."""


class Structure(Schema):
    input_shape: tuple[Size] | tuple[Size, Size, Size]
    """As PyTorch has it: (features,) or (channels, height, width)."""
    steps: Annotated[tuple[Step, ...], Field(min_length=1, max_length=MAX_STEPS)]

    @cached_property
    def shapes(self) -> list[Shape]:
        """Of each value, for one image."""
        shapes = [channels_last(self.input_shape)]
        for step in self.steps:
            if len(step.sources) != 1 + isinstance(step.layer, Sum) or max(step.sources) >= len(shapes):
                raise ValueError("a step's sources are not earlier values")
            (shape,) = {shapes[source] for source in step.sources}
            shapes.append(step.layer.output(shape))
        return shapes

    @cached_property
    def weight_shapes(self) -> dict[int, tuple[int, int, int, int]]:
        """By the index of each product's step."""
        return {
            index: step.layer.weight_shape(self.shapes[step.sources[0]])
            for index, step in enumerate(self.steps)
            if isinstance(step.layer, Product)
        }

    @cached_property
    def workload(self) -> int:
        steps = (step.layer.workload(self.shapes[step.sources[0]]) for step in self.steps)
        return math.prod(self.input_shape) + sum(steps)

    @property
    def batch_size(self) -> int:
        return max(1, BATCH_VALUES // self.workload)

    def batch_sizes(self, images: int) -> list[int]:
        """The fewest batches that hold `images`, of nearly equal size."""
        count = math.ceil(images / self.batch_size)
        return [(images + batch) // count for batch in range(count)]

    @model_validator(mode="after")
    def _refuse_what_cannot_run(self) -> Self:
        if min(map(min, self.shapes)) < 1:
            raise ValueError("a layer has no output")
        if not isinstance(self.steps[-1].layer, Product) or self.shapes[-1][:2] != (1, 1):
            raise ValueError("the last step is not a product that gives one vector of logits")
        if self.workload > MAX_VALUES:
            raise ValueError(f"one image makes {self.workload:,} values, and the limit is {MAX_VALUES:,}")
        if (weights := sum(map(math.prod, self.weight_shapes.values()))) > MAX_WEIGHTS:
            raise ValueError(f"it has {weights:,} weights, and the limit is {MAX_WEIGHTS:,}")
        return self


def channels_last(shape: tuple[int, ...]) -> Shape:
    """From PyTorch's (features,) or (channels, height, width)."""
    channels, height, width = (*shape, 1, 1)[:3]
    return height, width, channels
