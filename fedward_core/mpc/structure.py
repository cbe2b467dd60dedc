"""The public half of a model: its layers and how they connect. Every party and the dealer learn it."""

import math
from functools import cached_property
from typing import Annotated, Self

from pydantic import Field, model_validator

from fedward_core.mpc.layers import MAX_VALUES, AnyLayer, Index, Product, Shape, Size
from fedward_core.schema import Schema

MAX_STEPS = 4096
MAX_WEIGHTS = 2**28
BATCH_VALUES = 2**23
"""A batch has as many images as keep it below this many values, which bounds every party's memory."""
_VALUES_PER_LOGIT = 128
"""What hiding a flagged image's logits needs."""


class LayerStep(Schema):
    """A layer, and the values that it takes."""

    layer: Annotated[AnyLayer, Field(discriminator="kind")]
    sources: tuple[Index, ...]
    """Value 0 is the input, and value i + 1 is the output of step i."""


class Circuit(Schema):
    """Layers in the order in which they run."""

    input_shape: tuple[Size] | tuple[Size, Size, Size]
    """As PyTorch has it: (features,) or (channels, height, width)."""
    steps: Annotated[tuple[LayerStep, ...], Field(min_length=1, max_length=MAX_STEPS)]

    @cached_property
    def shapes(self) -> list[Shape]:
        """Of each value, for one image."""
        shapes = [channels_last(self.input_shape)]
        for step in self.steps:
            latest = max(step.sources, default=0)
            if step.layer.arity not in (None, len(step.sources)) or latest >= len(shapes):
                raise ValueError("a step's sources are not earlier values")
            shapes.append(step.layer.output(*(shapes[source] for source in step.sources)))
        return shapes

    @cached_property
    def workload(self) -> int:
        """How many values one image makes, in all layers together."""
        layers = (
            step.layer.workload(*(self.shapes[source] for source in step.sources)) for step in self.steps
        )
        return math.prod(self.input_shape) + sum(layers) + _VALUES_PER_LOGIT * self.shapes[-1][2]

    @property
    def batch_size(self) -> int:
        """The most images that run at once."""
        return max(1, BATCH_VALUES // self.workload)

    def batch_sizes(self, images: int) -> list[int]:
        """The fewest batches that hold `images`, of nearly equal size."""
        count = math.ceil(images / self.batch_size)
        return [(images + batch) // count for batch in range(count)]


class Structure(Circuit):
    """A circuit that ends in logits, and is small enough to run under encryption."""

    input_scale: Annotated[float, Field(gt=0)] | None = None
    """Set if the input is what the model's public first layers made of an image, rather than the image."""

    @cached_property
    def weight_shapes(self) -> dict[int, tuple[int, int, int, int]]:
        """By the index of each product's step."""
        return {
            index: step.layer.weight_shape(self.shapes[step.sources[0]])
            for index, step in enumerate(self.steps)
            if isinstance(step.layer, Product)
        }

    def reads_input(self, index: int) -> bool:
        """Whether the product at step `index` takes the input, which the asker holds whole."""
        return self.steps[index].sources == (0,)

    def is_last(self, index: int) -> bool:
        """Whether step `index` gives the logits."""
        return index == len(self.steps) - 1

    def is_checked(self, index: int) -> bool:
        """Whether the range of a product's output is checked. Calibration proves that the others fit."""
        return not self.is_last(index) and (self.input_scale is not None or not self.reads_input(index))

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
