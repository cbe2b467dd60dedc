"""Models that a simulation is given in Python, as functions that make an `nn.Module`.

A plan holds only a name. The function is known to the process that registered it and to no other, so no site
ever runs code that came with a plan.
"""

import hashlib
import inspect
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from fedward_core.errors import ModelError
from fedward_core.models.seeding import seeded

PREFIX = "python."
OUTPUTS = 128
"""What a function that asks for the number of classes is told. The study's own head replaces or follows them."""

Factory = Callable[..., nn.Module]

_REGISTERED: dict[str, Factory] = {}


@dataclass(frozen=True)
class Made:
    """A factory's module without its classifier, and how other code can make the same."""

    module: nn.Module
    expression: str
    """In Python. It is empty if the factory cannot be imported, as one from a notebook cannot."""
    imports: tuple[str, ...]


def register_model(factory: Factory, *, name: str | None = None) -> str:
    """Make a function that returns an `nn.Module` known to this process, and return its `model.name`.

    The name holds a digest of the module's code, layers and weights, so an edited factory gets another.
    Another release of Python or PyTorch can change that digest too. `name` then gives the one that a run has stored.
    """
    if isinstance(factory, nn.Module) or not callable(factory):
        raise ModelError(
            "A model must be a function that makes an nn.Module. Pass `lambda: Net()`, not `Net()`."
        )
    with seeded(0):
        module = _call(factory)
    digest = hashlib.sha256(repr(module).encode())
    for kind in dict.fromkeys(type(layer) for layer in module.modules()):
        with suppress(AttributeError):  # A scripted module has no Python code.
            digest.update(kind.forward.__code__.co_code if not kind.__module__.startswith("torch.") else b"")
    for values in module.state_dict().values():
        digest.update(values.float().cpu().contiguous().numpy().data)
    label = re.sub(r"\W", "", getattr(factory, "__name__", "model"), flags=re.ASCII)[:40]
    name = name or f"{PREFIX}{label}_{digest.hexdigest()[:12]}"
    _REGISTERED[name] = factory
    return name


def make(name: str, image_size: int) -> Made:
    """The registered factory's module. If its output comes straight from a linear layer, that layer is taken off."""
    if name not in _REGISTERED:
        raise ModelError(
            f'"{name}" was made by a Python function, which this process does not know. '
            "Pass that function, unchanged, to fedward.register_model first. If the run was made with another "
            f'release of Python or PyTorch, add name="{name}".'
        )
    factory = _REGISTERED[name]
    module = _call(factory).cpu()
    last = _last_linear(module, image_size)
    if last:
        module.set_submodule(last, nn.Identity())
    home, path = getattr(factory, "__module__", "__main__"), getattr(factory, "__qualname__", "<unnamed>")
    if home == "__main__" or "<" in path:
        return Made(module, "", ())
    call = f"{home}.{path}({', '.join(f'{key}={value}' for key, value in _arguments(factory).items())})"
    headless = f"(made := {call}).set_submodule({last!r}, nn.Identity()) or made"
    return Made(module, headless if last else call, (home,))


def _arguments(factory: Factory) -> dict[str, int]:
    """A first parameter without a default is taken to be the number of classes."""
    parameters = inspect.signature(factory).parameters.values()
    named = (p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY))
    required = [parameter.name for parameter in named if parameter.default is parameter.empty]
    if len(required) > 1:
        raise ModelError(
            f"The model's function needs {required}. It may take the number of classes, or nothing."
        )
    return dict.fromkeys(required, OUTPUTS)


def _call(factory: Factory) -> nn.Module:
    module = factory(**_arguments(factory))
    if not isinstance(module, nn.Module):
        raise ModelError(f"The model's function returned a {type(module).__name__}. Return an nn.Module.")
    return module


def _last_linear(module: nn.Module, image_size: int) -> str:
    outputs: dict[str, Tensor] = {}
    hooks = [
        layer.register_forward_hook(lambda _, inputs, output, name=name: outputs.update({name: output}))
        for name, layer in module.named_modules()
        if name and isinstance(layer, nn.Linear)
    ]
    try:
        with torch.no_grad():
            result = module.eval()(torch.zeros(1, 3, image_size, image_size))
    except (RuntimeError, ValueError) as error:
        raise ModelError(
            f"The model does not run on RGB images of {image_size} px ({error}). Change it, or model.image_size."
        ) from None
    finally:
        for hook in hooks:
            hook.remove()
    return next((name for name, output in outputs.items() if output is result), "")
