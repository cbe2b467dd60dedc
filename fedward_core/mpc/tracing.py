"""From a PyTorch module to a program, by running it once and noting each function applied to its input.

Unlike symbolic tracing, this patches nothing global, so it is safe beside other threads, and it sees
in-place sums and shape arithmetic as they really happen.
"""

import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from pydantic import ValidationError
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from fedward_core.errors import ModelError
from fedward_core.mpc import calibration
from fedward_core.mpc.graph import Node, to_network
from fedward_core.mpc.operators import OPERATORS, Traced, UnsupportedError
from fedward_core.mpc.program import Network, Program
from fedward_core.mpc.structure import channels_last

SHAPE_QUERIES = {"size", "dim", "ndimension", "numel", "__len__", "is_contiguous", "is_floating_point"}


def trace(module: nn.Module, input_shape: tuple[int, ...]) -> Network:
    """The layers that `module`, in eval mode, applies to one input. Raises ModelError if any cannot run."""
    example = _to_device(np.zeros((1, *input_shape), np.float32), module)
    recorder = _Recorder(module, example)
    try:
        with torch.no_grad(), recorder:
            output = module(example)
        if id(output) not in recorder.nodes or output.ndim != 2:
            raise ModelError("The model does not return one vector of logits per image. Use a classifier.")
        return to_network(recorder.nodes[id(output)].node, input_shape)
    except ValidationError as error:
        fault = error.errors()[0]["msg"].removeprefix("Value error, ")
        raise ModelError(
            f"The model is too large for encrypted inference: {fault}. Lower image_size or set train=head."
        ) from None
    except RuntimeError as error:
        raise ModelError(f"The model does not take inputs of shape {input_shape} ({error}).") from None


def calibrate(module: nn.Module, input_shape: tuple[int, ...]) -> Program:
    """Trace `module` and fit it into fixed point. No patient's data is used."""
    network = trace(module, input_shape)
    inputs = calibration.ordinary_inputs(input_shape)
    with torch.no_grad():
        expected = module(_to_device(inputs, module)).cpu().numpy()
    return calibration.fit(network, inputs, expected)


class _Recorder(TorchFunctionMode):
    def __init__(self, module: nn.Module, example: Tensor) -> None:
        super().__init__()
        # Each entry keeps its tensor alive, so that no other tensor takes its id.
        self.nodes = {id(example): Traced(Node(channels_last(example.shape[1:])), example)}
        self._module = module

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        result = function(*args, **kwargs)
        name = function.__name__
        from_input = any(id(value) in self.nodes for value in _flattened([*args, *kwargs.values()]))
        if not from_input or name in SHAPE_QUERIES or (name == "__get__" and not torch.is_tensor(result)):
            return result
        try:
            if (operator := OPERATORS.get(name.strip("_"))) is None:
                raise UnsupportedError
            arguments = [self.nodes.get(id(value), value) for value in args]
            keywords = {key: self.nodes.get(id(value), value) for key, value in kwargs.items()}
            node = operator(result, *arguments, **keywords)
            if len(result) != 1 or result.ndim not in (2, 4) or node.shape != channels_last(result.shape[1:]):
                raise UnsupportedError
        # A TypeError is a call with arguments that the operator has no place for.
        except (UnsupportedError, TypeError):
            raise ModelError(
                f"The layer {self._running()} cannot run under encryption, because of how it uses {name}. "
                "Choose a model of convolutions, linear layers, BatchNorm in eval mode, ReLU, pooling and "
                "sums, or set train=head so that the backbone runs in the clear."
            ) from None
        self.nodes[id(result)] = Traced(node, result)
        return result

    def _running(self) -> str:
        """The innermost layer on this thread's stack. Hooks would fire for other threads too."""
        layers = {id(layer): (name, layer) for name, layer in self._module.named_modules()}
        callers = (id(frame.f_locals.get("self")) for frame, _ in traceback.walk_stack(None))
        name, layer = layers[next(filter(layers.__contains__, callers), id(self._module))]
        return f'"{name}" ({type(layer).__name__})' if name else type(layer).__name__


def _flattened(values: Sequence[object]) -> Iterator[object]:
    for value in values:
        yield from _flattened(value) if isinstance(value, list | tuple) else (value,)


def _to_device(inputs: np.ndarray, module: nn.Module) -> Tensor:
    return torch.tensor(inputs).to(next(module.parameters(), torch.zeros(0)))
