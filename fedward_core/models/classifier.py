"""A study's model: an optional public backbone, the part that the group owns, and that part as one vector."""

import copy
from collections import OrderedDict
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from fedward_core.errors import ModelError, RangeError
from fedward_core.inputs import input_for
from fedward_core.models.bodies import Channels, load_body, output_width
from fedward_core.models.features import FeatureExtractor
from fedward_core.models.heads import Centre, build_head
from fedward_core.models.partial import add_adapters, merge_adapters, train_last_blocks
from fedward_core.models.seeding import seeded
from fedward_core.models.volumetric import flatten_convolutions
from fedward_core.settings import ModelSettings
from fedward_core.tasks import TASKS, Task

STATISTICS = ("running_mean", "running_var")


class Network(nn.Sequential):
    """Layers in sequence, of which some never update their running statistics, whatever the mode."""

    frozen: tuple[str, ...] = ()

    def freeze_statistics(self, *, everywhere: bool) -> None:
        """In every layer, or else only in those whose parameters are frozen too."""
        self.frozen = tuple(
            name
            for name, layer in self._keepers()
            if everywhere or not any(parameter.requires_grad for parameter in layer.parameters())
        )

    def statistics(self) -> list[tuple[str, Tensor]]:
        """The live running statistics, each with its kind."""
        live = [layer for name, layer in self._keepers() if name not in self.frozen]
        return [(kind, getattr(layer, kind)) for layer in live for kind in STATISTICS if hasattr(layer, kind)]

    def trainable(self) -> dict[str, nn.Parameter]:
        return {name: parameter for name, parameter in self.named_parameters() if parameter.requires_grad}

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for name in self.frozen:
            self.get_submodule(name).eval()
        return self

    def _keepers(self) -> list[tuple[str, nn.Module]]:
        return [pair for pair in self.named_modules() if getattr(pair[1], "running_var", None) is not None]


class Classifier(nn.Module):
    """Images normalised by `mean` and `std` in, logits out."""

    def __init__(
        self,
        settings: ModelSettings,
        task: Task,
        backbone: FeatureExtractor | None,
        private: Network,
        *,
        mean: Channels,
        std: Channels,
    ) -> None:
        super().__init__()
        self.settings = settings
        self.task = task
        self.classes = task.classes
        self.mean, self.std = mean, std
        self.backbone = backbone
        self.private = private
        self.input_shape: tuple[int, ...] = (
            input_for(settings).shape if backbone is None else (backbone.width,)
        )
        self.parameter_count = sum(parameter.numel() for parameter in private.trainable().values())
        self.statistic_count = sum(values.numel() for _, values in private.statistics())
        self.eval()

    def forward(self, images: Tensor) -> Tensor:
        """`images` may also be cases x views x 3 x height x width, where the input is pooled."""
        if self.backbone is None:
            return self.private(images)
        if images.dim() == 4:
            return self.private(self.backbone(images))
        reading = input_for(self.settings)
        pooled = [reading.pool(self.backbone(views).numpy()) for views in images]
        return self.private(torch.from_numpy(np.stack(pooled)))

    def vector(self) -> np.ndarray:
        """All that training changes: the trainable parameters, then the live running statistics."""
        return torch.cat([values.detach().reshape(-1) for values in self._changing()]).cpu().numpy()

    @torch.no_grad()
    def load_vector(self, vector: np.ndarray) -> None:
        targets = self._changing()
        flat = _checked(vector, self.parameter_count + self.statistic_count, "model")
        for target, values in zip(targets, flat.split([target.numel() for target in targets]), strict=True):
            target.copy_(values.view(target.shape))
        for kind, values in self.private.statistics():
            if kind == "running_var":
                # Rounding or noise can push a small variance below zero, and its root is NaN.
                values.clamp_(min=0)

    def set_centre(self, centre: np.ndarray) -> None:
        layer = self.private[0]
        if not isinstance(layer, Centre):
            raise ModelError("This model does not centre its features. Set model.centre=true.")
        layer.centre.copy_(_checked(centre, self.input_shape[0], "centre"))

    def for_encryption(self) -> nn.Module:
        """A copy of `private` for inference: in eval mode, with any LoRA adapters merged and 3D layers made 2D."""
        network = nn.Sequential(OrderedDict(copy.deepcopy(self.private).named_children()))
        merge_adapters(network)
        flatten_convolutions(network)
        return network.requires_grad_(False).eval()

    def _changing(self) -> list[Tensor]:
        return [*self.private.trainable().values(), *(values for _, values in self.private.statistics())]


def build(
    settings: ModelSettings,
    classes: int,
    seed: int,
    *,
    private_training: bool,
    task: str = "multiclass",
    weights_folder: Path | None = None,
) -> Classifier:
    """The model before training. `private_training` freezes running statistics, which no noise covers."""
    input_for(settings).refuse_unfit_model()
    layers: OrderedDict[str, nn.Module] = OrderedDict()
    backbone = None
    labelling = TASKS[task](classes)
    # Another stream than the body's, whose first draws the head would otherwise repeat.
    with seeded(seed ^ 0x5EED) as generator:
        if settings.train == "head":
            backbone = FeatureExtractor(settings, seed, weights_folder)
            width, mean, std = backbone.width, backbone.mean, backbone.std
            if settings.centre:
                layers["centre"] = Centre(width)
        else:
            body = load_body(settings, seed, weights_folder)
            layers["body"], width, mean, std = body.module, body.width, body.mean, body.std
            if settings.train == "last":
                train_last_blocks(body.module, settings)
            if settings.train == "lora":
                add_adapters(body.module, settings, generator)
                output_width(body.module, settings)
        layers["head"] = build_head(settings, width, labelling.outputs, generator)
    private = Network(layers)
    private.freeze_statistics(everywhere=private_training)
    return Classifier(settings, labelling, backbone, private, mean=mean, std=std)


def _checked(values: np.ndarray, length: int, what: str) -> Tensor:
    if values.shape != (length,):
        raise ModelError(
            f"The {what} has {length} values, not {values.shape}. Use the plan it was made under."
        )
    if not np.isfinite(values).all():
        raise RangeError(f"The {what} holds values that are not finite. Lower training.learning_rate.")
    return torch.from_numpy(np.require(values, np.float32, ["CONTIGUOUS", "WRITEABLE"]))
