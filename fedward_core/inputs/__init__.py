"""What one case is made of. To add a kind, subclass `Input` in a new file and list it in `INPUTS`."""

from fedward_core.inputs.base import Input, Inspection
from fedward_core.inputs.image import SingleImage
from fedward_core.inputs.several import SeveralImages
from fedward_core.inputs.volume import Volume
from fedward_core.settings import ModelSettings

__all__ = ["INPUTS", "Input", "Inspection", "SingleImage", "Volume", "input_for"]

INPUTS: dict[str, type[Input]] = {
    "volume": Volume,
    "images": SeveralImages,
    "image": SingleImage,
}
"""By the value of the `model.input` key. A simulation takes the first kind that recognises its data."""


def input_for(model: ModelSettings) -> Input:
    """How this model reads its cases."""
    return INPUTS[model.input or "image"](model)
