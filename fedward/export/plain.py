"""A study's model in terms of PyTorch and timm alone: the source of its layers, and their tensors."""

import textwrap
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from fedward_core.models import small
from fedward_core.models.classifier import Classifier
from fedward_core.models.features import FLIPS
from fedward_core.models.heads import BIAS_INPUT


@dataclass(frozen=True)
class PlainForm:
    """What `templates/model.py.jinja` needs."""

    library: str | None
    """Where the body comes from, if not from `torch.nn`."""
    body: str
    head: str
    """Both as Python expressions."""
    flips: list[list[int]]
    """For a head on frozen features, the axes to flip for each view. Otherwise empty."""
    taps: list[int]
    focus: float | None
    tensors: dict[str, Tensor]


def plain_form(classifier: Classifier) -> PlainForm:
    settings, backbone = classifier.settings, classifier.backbone
    parts = dict(classifier.for_encryption().named_children())  # Its LoRA adapters are merged.
    body, head = backbone.load() if backbone else parts["body"], _with_bias(parts["head"])
    tensors = {}
    if "centre" in parts:
        tensors["centre"] = parts["centre"].get_buffer("centre")
    tensors |= body.state_dict(prefix="body.") | head.state_dict(prefix="head.")
    if settings.name in small.BODIES:
        library, source = None, _source(body)
    elif settings.name == "alexnet":
        library, source = "torchvision", "torchvision.models.alexnet()"
    else:
        sized = (
            f", img_size={settings.image_size}"
            if vars(body)["pretrained_cfg"].get("fixed_input_size")
            else ""
        )
        library, source = "timm", f'timm.create_model("{settings.name}", num_classes=0{sized})'
    return PlainForm(
        library=library,
        body=source,
        head=_source(head),
        flips=[list(axes) for axes in FLIPS[: settings.views]] if backbone else [],
        taps=backbone.taps if backbone else [],
        focus=settings.focus,
        # Copies, as safetensors refuses tensors that share memory.
        tensors={
            name: tensor.clone(memory_format=torch.contiguous_format) for name, tensor in tensors.items()
        },
    )


def _with_bias(head: nn.Module) -> nn.Module:
    """Centring appends a constant to the features, and the weights on it are an ordinary bias."""
    if not isinstance(head, nn.Linear) or head.bias is not None:
        return head
    folded = nn.Linear(head.in_features - 1, head.out_features, device="meta")
    tensors = {"weight": head.weight[:, :-1], "bias": head.weight[:, -1] * BIAS_INPUT}
    folded.load_state_dict(tensors, assign=True)
    return folded


def _source(layer: nn.Module) -> str:
    """PyTorch prints its plain layers as the calls that make them."""
    if isinstance(layer, small.Residual):
        return f"Residual({_source(layer.branch)})"
    if isinstance(layer, nn.Sequential):
        return (
            "nn.Sequential(\n"
            + textwrap.indent("".join(f"{_source(part)},\n" for part in layer), "    ")
            + ")"
        )
    if isinstance(layer, nn.BatchNorm2d):  # It prints arguments that older releases lack.
        return f"nn.BatchNorm2d({layer.num_features}, eps={layer.eps})"
    return f"nn.{layer!r}"
