"""The kinds of layer that run under encryption. A layer holds only what is public: its kind and geometry.

Values are laid out as (image, height, width, channel). A vector of features is a map of one pixel, and a
sequence of tokens is a map of one row.
"""

import math
from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, model_validator

from fedward_core.schema import Schema

MAX_VALUES = 2**27
"""Of all layers together, for one image."""
MAX_SOFTMAX_LENGTH = 2**14
MAX_NORMALISED_LENGTH = 2**20
PANEL = 16
"""Weights are stored, and sent, as panels of this many output channels."""

Shape = tuple[int, int, int]
Size = Annotated[int, Field(ge=1, le=MAX_VALUES)]
Index = Annotated[int, Field(ge=0, le=MAX_VALUES)]
Window = Annotated[tuple[Index, ...], Field(min_length=1)]


class CircuitLayer(Schema):
    """By default, a function of each value of one source."""

    arity: ClassVar[int | None] = 1
    """How many sources it takes. None is any number."""

    def output(self, *shapes: Shape) -> Shape:
        """The shape that it makes of its sources. Raises ValueError if they do not fit it."""
        return shapes[0]

    def workload(self, *shapes: Shape) -> int:
        """How many values of one image it holds at once."""
        return math.prod(self.output(*shapes))


class Product(CircuitLayer):
    """A convolution by secret weights, plus a secret bias. A linear layer is one of 1 x 1."""

    kind: Literal["product"] = "product"
    channels: Size
    kernel: tuple[Size, Size] = (1, 1)
    stride: tuple[Size, Size] = (1, 1)
    padding: tuple[Index, Index] = (0, 0)
    dilation: tuple[Size, Size] = (1, 1)
    groups: Size = 1

    def output(self, *shapes: Shape) -> Shape:
        (shape,) = shapes
        if shape[2] % self.groups or self.channels % self.groups:
            raise ValueError("a convolution's groups do not divide its channels")
        axes = zip(shape[:2], self.kernel, self.stride, self.padding, self.dilation, strict=True)
        height, width = ((size + 2 * pad - gap * (k - 1) - 1) // step + 1 for size, k, step, pad, gap in axes)
        return height, width, self.channels

    def workload(self, *shapes: Shape) -> int:
        ((height, width, depth),) = shapes
        padded = (height + 2 * self.padding[0]) * (width + 2 * self.padding[1]) * depth
        return max(padded, super().workload(*shapes))

    @property
    def is_pointwise(self) -> bool:
        """Whether each pixel's output comes from that pixel alone."""
        return self.kernel == self.stride == (1, 1) and self.padding == (0, 0)

    def is_depthwise(self, depth: int) -> bool:
        """Whether each of the `depth` input channels gives one output channel, by itself."""
        return self.groups == self.channels == depth

    def weight_shape(self, shape: Shape) -> tuple[int, int, int, int]:
        """(group, panel, tap, channel within the panel). Depthwise weights are stored as one group."""
        groups = 1 if self.is_depthwise(shape[2]) else self.groups
        taps = math.prod(self.kernel) * shape[2] // self.groups
        return groups, math.ceil(self.channels / groups / PANEL), taps, PANEL


class Constant(CircuitLayer):
    """Secret values that are the same for every image, such as a ViT's position embedding."""

    arity = 0
    kind: Literal["constant"] = "constant"
    shape: tuple[Size, Size, Size]

    def output(self, *shapes: Shape) -> Shape:
        return self.shape


class Pool(CircuitLayer):
    """Pooling along one axis. A layer that pools both is two of these."""

    axis: Literal[0, 1]
    windows: Annotated[tuple[Window, ...], Field(min_length=1)]
    """For each output position, the input positions that it covers."""

    def output(self, *shapes: Shape) -> Shape:
        ((height, width, channels),) = shapes
        if max(map(max, self.windows)) >= (height, width)[self.axis]:
            raise ValueError("a pooling window lies outside its input")
        return (height, len(self.windows), channels) if self.axis else (len(self.windows), width, channels)

    def workload(self, *shapes: Shape) -> int:
        return super().workload(*shapes) * max(map(len, self.windows))


class Max(Pool):
    """The largest value of each window."""

    kind: Literal["max"] = "max"


class Mean(Pool):
    """The average of each window."""

    kind: Literal["mean"] = "mean"
    divisors: tuple[Size, ...]
    """One per window: its length, or more where zero padding counts."""

    @model_validator(mode="after")
    def _refuse_growth(self) -> Self:
        if any(len(window) > divisor for window, divisor in zip(self.windows, self.divisors, strict=True)):
            raise ValueError("an average divides by less than its window's length")
        return self


class Relu(CircuitLayer):
    """Negative values become zero."""

    kind: Literal["relu"] = "relu"


class Clip(CircuitLayer):
    """Values are kept between two bounds. ReLU6 is one."""

    kind: Literal["clip"] = "clip"
    low: Annotated[float, Field(ge=-4096, le=4096)]
    high: Annotated[float, Field(ge=-4096, le=4096)]


class SmoothRelu(CircuitLayer):
    """GELU, its approximation by tanh, or SiLU."""

    kind: Literal["gelu", "gelu_tanh", "silu"]


class Sigmoid(CircuitLayer):
    """The logistic function."""

    kind: Literal["sigmoid"] = "sigmoid"


class HardSigmoid(CircuitLayer):
    """x / 6 + 1 / 2, kept between 0 and 1."""

    kind: Literal["hard_sigmoid"] = "hard_sigmoid"


class Softmax(CircuitLayer):
    """Softmax over each pixel's channels."""

    kind: Literal["softmax"] = "softmax"

    def output(self, *shapes: Shape) -> Shape:
        if shapes[0][2] > MAX_SOFTMAX_LENGTH:
            raise ValueError(
                f"a softmax covers {shapes[0][2]:,} values, and the limit is {MAX_SOFTMAX_LENGTH:,}"
            )
        return shapes[0]


class UnitLength(CircuitLayer):
    """Each pixel's channels divided by their length: the core of LayerNorm and GroupNorm.

    Its one secret weight is the small number that is added to the squared length.
    """

    kind: Literal["unit_length"] = "unit_length"
    centred: bool
    """Whether their mean is subtracted first."""

    def output(self, *shapes: Shape) -> Shape:
        if shapes[0][2] > MAX_NORMALISED_LENGTH:
            raise ValueError(
                f"a norm covers {shapes[0][2]:,} values, and the limit is {MAX_NORMALISED_LENGTH:,}"
            )
        return shapes[0]


class Add(CircuitLayer):
    """The sum of two values of one shape."""

    arity = 2
    kind: Literal["add"] = "add"

    def output(self, *shapes: Shape) -> Shape:
        if shapes[0] != shapes[1]:
            raise ValueError("a sum's terms differ in shape")
        return shapes[0]


class Multiply(CircuitLayer):
    """The product of two values, entry by entry. An axis of length 1 is repeated."""

    arity = 2
    kind: Literal["multiply"] = "multiply"

    def output(self, *shapes: Shape) -> Shape:
        if any(min(sizes) not in (1, max(sizes)) for sizes in zip(*shapes, strict=True)):
            raise ValueError("a product's factors differ in shape")
        height, width, channels = map(max, *shapes, strict=True)
        return height, width, channels


class MatMul(CircuitLayer):
    """For each row of two maps, the dot product of every pixel of the first with every pixel of the second."""

    arity = 2
    kind: Literal["matmul"] = "matmul"
    factor: Annotated[float, Field(gt=0)] = 1.0
    """The result is multiplied by it, as attention does."""
    averages: bool = False
    """Whether the first source is a softmax, so that the result is no larger than the second."""

    def output(self, *shapes: Shape) -> Shape:
        first, second = shapes
        if first[::2] != second[::2]:
            raise ValueError("a matrix product's factors differ in shape")
        return first[0], first[1], second[1]


class Concat(CircuitLayer):
    """The channels of its sources, side by side."""

    arity = None
    kind: Literal["concat"] = "concat"

    def output(self, *shapes: Shape) -> Shape:
        if len({shape[:2] for shape in shapes}) != 1:
            raise ValueError("the parts of a concatenation differ in shape")
        return shapes[0][0], shapes[0][1], sum(shape[2] for shape in shapes)


class Rearrange(CircuitLayer):
    """Any chain of reshaping, transposing, slicing and repeating, as strides over the flattened source."""

    kind: Literal["rearrange"] = "rearrange"
    shape: tuple[Size, Size, Size]
    start: Index = 0
    loops: Annotated[tuple[tuple[Size, Index], ...], Field(max_length=16)]
    """The count and stride of each nested loop that reads the source, the outermost first."""

    def output(self, *shapes: Shape) -> Shape:
        if math.prod(count for count, _ in self.loops) != math.prod(self.shape):
            raise ValueError("a rearrangement does not fill its output")
        if self.start + sum((count - 1) * stride for count, stride in self.loops) >= math.prod(shapes[0]):
            raise ValueError("a rearrangement reads outside its input")
        return self.shape


AnyLayer = (
    Product
    | Constant
    | Max
    | Mean
    | Relu
    | Clip
    | SmoothRelu
    | Sigmoid
    | HardSigmoid
    | Softmax
    | UnitLength
    | Add
    | Multiply
    | MatMul
    | Concat
    | Rearrange
)
