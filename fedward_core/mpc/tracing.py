"""From a PyTorch module to a program, by running it once and noting each function applied to its input.

Unlike symbolic tracing, this patches nothing global, so it is safe beside other threads, and it sees
in-place sums and shape arithmetic as they really happen.
"""

import traceback
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from pydantic import ValidationError
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakTensorKeyDictionary

from fedward_core.errors import ModelError
from fedward_core.mpc import calibration, graph
from fedward_core.mpc.families import sort_into_families
from fedward_core.mpc.graph import Value
from fedward_core.mpc.layers import Product
from fedward_core.mpc.operators import MOVES, OPERATORS
from fedward_core.mpc.plain import PublicFront, TracedModel
from fedward_core.mpc.program import Program
from fedward_core.mpc.structure import Circuit, Structure, channels_last
from fedward_core.mpc.views import UnsupportedError, View
from fedward_core.mpc.wire import MAX_CONTENT

SHAPE_QUERIES = {"size", "dim", "ndimension", "numel", "__len__", "is_contiguous", "is_floating_point"}


def trace(module: nn.Module, input_shape: tuple[int, ...], public: Collection[str] = ()) -> TracedModel:
    """The layers that `module`, in eval mode, applies to one input. Raises ModelError if any cannot run.

    `public` names the parameters and buffers that askers know too. The first layers that use no others become
    the model's `front`, which askers run themselves.
    """
    example = _to_device(np.zeros((1, *input_shape), np.float32), module)
    recorder = _Recorder(module, example, public)
    try:
        with torch.no_grad(), recorder:
            output = module(example)
        if not torch.is_tensor(output) or output not in recorder.views or output.shape[:-1] != (1,):
            raise ModelError("The model does not return one vector of logits per image. Use a classifier.")
        values = graph.in_order(recorder.views[output].along(1), recorder.start)
        return _assemble(values, input_shape, recorder.public_values if public else set())
    except ValueError as error:
        fault = error.errors()[0]["msg"] if isinstance(error, ValidationError) else str(error)
        raise ModelError(
            f"The model is too large for encrypted inference: {fault.removeprefix('Value error, ')}. "
            "Lower image_size or set train=head."
        ) from None
    except UnsupportedError:
        raise ModelError(
            "The model returns its logits in an order that cannot run under encryption."
        ) from None
    except (RuntimeError, AssertionError) as error:
        raise ModelError(f"The model does not take inputs of shape {input_shape} ({error}).") from None


def calibrate(module: nn.Module, input_shape: tuple[int, ...], public: Collection[str] = ()) -> Program:
    """Trace `module` and fit it into fixed point. No patient's data is used."""
    model = trace(module, input_shape, public)
    inputs = calibration.ordinary_inputs(input_shape)
    with torch.no_grad():
        expected = module(_to_device(inputs, module)).cpu().numpy()
    return calibration.fit(model, inputs, expected)


def _assemble(values: list[Value], input_shape: tuple[int, ...], public: set[Value]) -> TracedModel:
    """Cut off the public front, if there is one, and number the rest."""
    front = None
    # An input of the image's own shape could be mistaken for the image.
    cuts = [
        value
        for value in graph.bottlenecks(values)[:-1]
        if value in public and value.shape != values[0].shape
    ]
    if cuts and any(isinstance(value.layer, Product) for value in graph.in_order(cuts[-1], values[0])):
        steps, weights = graph.as_steps(graph.in_order(cuts[-1], values[0]))
        front = PublicFront(Circuit.model_validate({"input_shape": input_shape, "steps": steps}), weights)
        values = graph.in_order(values[-1], cuts[-1])
        height, width, channels = cuts[-1].shape
        input_shape = (channels, height, width)
    output, families = sort_into_families(values)
    values = graph.in_order(output, values[0])
    steps, weights = graph.as_steps(values)
    structure = Structure.model_validate({"input_shape": input_shape, "steps": steps})
    if len(structure.model_dump_json()) > MAX_CONTENT - 100:
        raise ValueError(f"its layers take over {MAX_CONTENT:,} bytes to describe")
    numbers = {families[value]: number for number, value in enumerate(values)}
    scales = {number: family.public_scale for family, number in numbers.items() if family.public_scale}
    return TracedModel(structure, weights, [numbers[families[value]] for value in values], scales, front)


class _Recorder(TorchFunctionMode):
    """Sees every PyTorch call of this thread, and follows those on the input and on secret weights."""

    def __init__(self, module: nn.Module, example: Tensor, public: Collection[str]) -> None:
        super().__init__()
        self._module = module
        self.start = Value(channels_last(example.shape[1:]))
        self.views = WeakTensorKeyDictionary()
        self.views[example] = View.of(self.start, example.shape, 1)
        self.public_values = {self.start}
        """Those that an asker could compute by itself."""
        named = [*module.named_parameters(), *module.named_buffers()]
        self._secrets = WeakTensorKeyDictionary(
            [(tensor, True) for name, tensor in named if name not in public]
        )

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        name = function.__name__
        if name == "multi_head_attention_forward":
            with self:  # It is written in Python, so its own calls can be followed.
                return torch.overrides.redispatch_function(function, types, tuple(args), dict(kwargs))
        result = function(*args, **kwargs)
        tensors = list(_tensors_in([*args, *kwargs.values()]))
        sources = [self.views[tensor].value for tensor in tensors if tensor in self.views]
        secret = any(tensor in self._secrets for tensor in tensors)
        results = list(_tensors_in([result]))
        if not sources:
            self._secrets.update([(tensor, True) for tensor in results if secret])
        elif name not in SHAPE_QUERIES and (results or name != "__get__"):
            for tensor, view in zip(results, self._follow(function, result, args, kwargs), strict=True):
                self.views[tensor] = view
                if not secret and self.public_values.issuperset(sources):
                    self.public_values.add(view.value)
        return result

    def _follow(
        self, function: Callable[..., Any], result: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> list[View]:
        """A view for each tensor that the call returned."""
        name = function.__name__.strip("_")
        arguments = self._as_views(args)
        keywords = {key: self._as_views(value) for key, value in kwargs.items()}
        try:
            if name in MOVES and args and isinstance(x := arguments[0], View):
                moved = function(x.places, *args[1:], **kwargs)
                views = [x.moved(places) for places in _tensors_in([moved])]
            elif name in OPERATORS:
                views = [OPERATORS[name](result, *arguments, **keywords)]
            else:
                raise UnsupportedError
            if [view.shape for view in views] != [tensor.shape for tensor in _tensors_in([result])]:
                raise UnsupportedError
        # The last two come from arguments that the operator has no place for, or a constant in a view's place.
        except UnsupportedError, TypeError, AttributeError:
            raise ModelError(
                f"The layer {self._running()} cannot run under encryption, because of how it uses "
                f"{function.__name__}. Choose a model of the layers that docs/encrypted-inference.md lists, or "
                "set train=head so that the backbone runs in the clear."
            ) from None
        return views

    def _as_views(self, argument: Any) -> Any:
        if isinstance(argument, list | tuple):
            return [self._as_views(part) for part in argument]
        return self.views.get(argument, argument) if torch.is_tensor(argument) else argument

    def _running(self) -> str:
        """The innermost layer on this thread's stack. Hooks would fire for other threads too."""
        layers = {id(layer): (name, layer) for name, layer in self._module.named_modules()}
        callers = (id(frame.f_locals.get("self")) for frame, _ in traceback.walk_stack(None))
        name, layer = layers[next(filter(layers.__contains__, callers), id(self._module))]
        return f'"{name}" ({type(layer).__name__})' if name else type(layer).__name__


def _tensors_in(values: Sequence[object]) -> Iterator[Tensor]:
    for value in values:
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, list | tuple):
            yield from _tensors_in(value)


def _to_device(inputs: np.ndarray, module: nn.Module) -> Tensor:
    return torch.tensor(inputs).to(next(module.parameters(), torch.zeros(0)))
