"""A group's model between two rounds."""

from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np
import safetensors.numpy

if TYPE_CHECKING:
    from fedward_core.models.classifier import Classifier


def unused() -> np.ndarray:
    """The value of a part of the state that is not in use."""
    return np.zeros(0, np.float32)


@dataclass(frozen=True)
class State:
    """Float32 vectors that every site derives bit for bit alike."""

    weights: np.ndarray = field(default_factory=unused)
    velocity: np.ndarray = field(default_factory=unused)
    """SGD's momentum, where the sites step on summed gradients."""
    centre: np.ndarray = field(default_factory=unused)
    """The mean that is subtracted from the features."""
    priors: np.ndarray = field(default_factory=unused)
    """How common each class is."""

    def to_bytes(self) -> bytes:
        return safetensors.numpy.save({part.name: getattr(self, part.name) for part in fields(self)})

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        return cls(**safetensors.numpy.load(content))

    @classmethod
    def load(cls, path: Path) -> Self:
        return cls(**safetensors.numpy.load_file(path, backend="pread"))

    def load_into(self, model: Classifier) -> Classifier:
        model.load_vector(self.weights)
        if model.settings.centre:
            model.set_centre(self.centre if len(self.centre) else np.zeros(model.input_shape, np.float32))
        return model
