"""A study's model in terms of PyTorch and the body's own library: the source of its layers, and their tensors."""

import ast
import inspect
import textwrap
from dataclasses import dataclass
from types import ModuleType

import torch
from torch import Tensor, nn

from fedward_core.errors import ModelError
from fedward_core.models import factories, pooling, small, towers
from fedward_core.models.bodies import construction_of
from fedward_core.models.classifier import Classifier
from fedward_core.models.heads import BIAS_INPUT

_RESIDUAL = """class Residual(nn.Module):
    def __init__(self, branch):
        super().__init__()
        self.branch = branch

    def forward(self, maps):
        return torch.relu(maps + self.branch(maps))"""


@dataclass(frozen=True)
class PlainForm:
    """What `templates/model.py.jinja` needs."""

    imports: list[str]
    """The statements that the body and `code` need."""
    code: list[str]
    """The source of those parts of fedward that the model is made of."""
    body: str
    head: str
    pooling: str | None
    """All three as Python expressions. Only a head on frozen features has pooling."""
    tensors: dict[str, Tensor]


def plain_form(classifier: Classifier) -> PlainForm:
    """Describe a trained classifier, with any LoRA adapters merged."""
    backbone = classifier.backbone
    parts = dict(classifier.for_encryption().named_children())
    body = backbone.load() if backbone else parts["body"]
    head = _with_bias(parts["head"])
    tensors = {}
    if "centre" in parts:
        tensors["centre"] = parts["centre"].get_buffer("centre")
    tensors |= body.state_dict(prefix="body.") | head.state_dict(prefix="head.")
    built = construction_of(body)
    if classifier.settings.name.startswith(factories.PREFIX) and not built.expression:
        raise ModelError(
            "An export builds the model by importing its function, and this one cannot be imported. Move it, "
            "with its name, to the top level of a module, pass it to fedward.register_model, and export again."
        )
    imports, code = [f"import {name}" for name in built.imports], []
    if any(isinstance(layer, small.Residual) for layer in body.modules()):
        code.append(_RESIDUAL)
    for module, needed in ((towers, type(body).__module__ == towers.__name__), (pooling, backbone)):
        if needed:
            statements, definitions = _copy_of(module)
            imports += statements
            code.append(definitions)
    return PlainForm(
        imports=sorted({*imports, "import torch", "from torch import nn"}, reverse=True),
        code=code,
        body=built.expression or _source(body),
        head=_source(head),
        pooling=repr(backbone.pooling) if backbone else None,
        # Copies, as safetensors refuses tensors that share memory.
        tensors={
            name: tensor.clone(memory_format=torch.contiguous_format) for name, tensor in tensors.items()
        },
    )


def _copy_of(module: ModuleType) -> tuple[list[str], str]:
    """A module's import statements, and all that follows them."""
    source = inspect.getsource(module)
    imports = [node for node in ast.parse(source).body if isinstance(node, ast.Import | ast.ImportFrom)]
    return list(map(ast.unparse, imports)), "\n".join(source.splitlines()[imports[-1].end_lineno :]).strip()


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
