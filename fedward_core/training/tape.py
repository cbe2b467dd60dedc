"""Every patient's gradient from one forward and one backward pass.

The tape stands between a network and torch. Where an operation uses a trainable parameter, it runs the
operation on a detached copy and hooks the result; the hook turns the result's gradient into a term. It watches
operations and not modules, so subclassed layers, bare parameters and in-place additions need no special care.
"""

from collections.abc import Callable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from fedward_core.training import samplers
from fedward_core.training.passes import Pass
from fedward_core.training.terms import Explicit, Term, product_term


class UntapedError(Exception):
    """The network uses a parameter in a way that the tape cannot follow."""


class Tape(TorchFunctionMode):
    """Good for any number of passes, while the parameters stay as they are."""

    def __init__(self, parameters: Sequence[nn.Parameter], dtype: torch.dtype) -> None:
        super().__init__()
        self._parameters, self._dtype = parameters, dtype
        self._positions = {id(parameter): position for position, parameter in enumerate(parameters)}
        self._copies: dict[int, Tensor] = {}

    def terms(self, loss: Callable[[], Tensor], layout: Pass, rows: int) -> dict[int, Term]:
        """The gradients of `loss()`, a sum over `rows` rows, by position in `parameters`."""
        self._layout, self._rows = layout, rows
        self._terms: dict[int, Term] = {}
        self._roots: list[Tensor] = []
        with self:
            total = loss()
        reached = torch.autograd.grad(total, [*self._parameters, *self._roots], allow_unused=True)
        if any(gradient is not None for gradient in reached[: len(self._parameters)]):
            raise UntapedError
        terms, self._terms, self._roots = self._terms, {}, []
        return terms

    def __torch_function__(
        self, func: Any, types: object, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        handler = _HANDLERS.get(func)
        if handler and any(self._position(value) is not None for value in (*args, *kwargs.values())):
            return handler(self, func, *args, **kwargs)
        return func(*args, **kwargs)

    def _linear(self, func: Any, input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        # In two dimensions the result is not a view, whose hooks an in-place operation would drop.
        flat = input.to(self._dtype).reshape(-1, input.shape[-1])
        output = func(flat, self._working(weight), self._working(bias))

        def of_weight(backprops: Tensor) -> Term:
            return self._product(weight, self._by_row(backprops), self._by_row(flat.detach()))

        taps = [(weight, of_weight), (bias, lambda backprops: self._by_row(backprops).sum(1))]
        return self._hooked(output, flat, taps).view(*input.shape[:-1], -1)

    def _conv2d(
        self, func: Any, input: Tensor, weight: Tensor, bias: Tensor | None, *geometry: Any
    ) -> Tensor:
        if len(geometry) != 4 or isinstance(geometry[1], str) or len(input) != self._rows:
            raise UntapedError
        maps = input.to(self._dtype)
        output = func(maps, self._working(weight), self._working(bias), *geometry)

        def of_weight(backprops: Tensor) -> Term | Tensor:
            if geometry[3] > 1:
                return samplers.grouped_convolution(maps.detach(), backprops, weight.shape, *geometry)
            patches = samplers.patches(maps.detach(), weight.shape, *geometry[:3])
            return self._product(weight, samplers.by_position(backprops), patches)

        return self._hooked(output, maps, [(weight, of_weight), (bias, samplers.channel_sums)])

    def _batch_norm(self, func: Any, input: Tensor, mean: Tensor, variance: Tensor, **options: Any) -> Tensor:
        if options["training"]:
            raise UntapedError
        weight, bias = options["weight"], options["bias"]
        output = func(input, mean, variance, **options | _detached(weight, bias))
        taps = [
            (weight, lambda back: samplers.batch_norm(input.detach(), back, mean, variance, options["eps"])),
            (bias, samplers.channel_sums),
        ]
        return self._hooked(output, input, taps)

    def _layer_or_group_norm(self, func: Any, input: Tensor, extent: Any, **options: Any) -> Tensor:
        weight, bias = options["weight"], options["bias"]
        output = func(input, extent, **options | _detached(weight, bias))
        kind = nn.LayerNorm if func is functional.layer_norm else nn.GroupNorm
        if kind is nn.GroupNorm and len(input) != self._rows:
            raise UntapedError
        layer = SimpleNamespace(normalized_shape=extent, num_groups=extent, eps=options["eps"])

        def sample(backprops: Tensor, parameter: str) -> Tensor:
            factors = [
                factor.reshape(self._rows, -1, *extent) if kind is nn.LayerNorm else factor
                for factor in (input.detach(), backprops)
            ]
            return samplers.opacus_norm(kind, layer, weight, parameter, *factors)

        taps = [(weight, lambda back: sample(back, "weight")), (bias, lambda back: sample(back, "bias"))]
        return self._hooked(output, input, taps)

    def _broadcast(self, func: Any, *operands: Any, **options: Any) -> Tensor:
        """A bare parameter, such as a class token, becomes one copy per row, each with its own gradient."""
        if func is Tensor.expand:
            dimensions = operands[0].dim()
        else:
            dimensions = max(operand.dim() for operand in operands if isinstance(operand, Tensor))
        spread = [
            value if self._position(value) is None else self._spread(value, dimensions) for value in operands
        ]
        try:
            return func(*spread, **options)
        except RuntimeError:
            raise UntapedError from None

    def _spread(self, parameter: Tensor, dimensions: int) -> Tensor:
        shape = (1,) * (dimensions - parameter.dim()) + parameter.shape
        if dimensions < 2 or shape[0] != 1:
            raise UntapedError
        copies = parameter.detach().view(shape).expand(self._rows, *shape[1:])
        return self._hooked(copies, copies, [(parameter, lambda backprops: backprops)])

    def _hooked(
        self, output: Tensor, kept: Tensor, taps: Sequence[tuple[Any, Callable[[Tensor], Term | Tensor]]]
    ) -> Tensor:
        """Call each trainable parameter's tap with the gradient of `output`. The taps read `kept`."""
        version = kept._version
        pending = [(self._position(parameter), tap) for parameter, tap in taps]
        if not output.requires_grad:
            self._roots.append(output.requires_grad_())
            output = output.clone()

        def hook(backprops: Tensor) -> None:
            # Popping lets go of the layer's input as soon as it has served.
            while pending:
                position, tap = pending.pop()
                if position is None:
                    continue
                # The norm of a shared parameter's gradient is not made of its uses' norms.
                if position in self._terms or kept._version != version:
                    raise UntapedError
                term, shape = tap(backprops), self._parameters[position].shape
                if isinstance(term, Tensor):
                    term = Explicit(term, self._layout, lambda values, shape=shape: values.view(shape))
                self._terms[position] = term

        output.register_hook(hook)
        return output

    def _product(self, weight: Tensor, backprops: Tensor, activations: Tensor) -> Term:
        outer, inner, *kernel = weight.shape

        def arrange(values: Tensor) -> Tensor:
            return values.view(outer, *kernel, inner).movedim(-1, 1)

        return product_term(backprops, activations, self._layout, arrange)

    def _by_row(self, values: Tensor) -> Tensor:
        if len(values) % self._rows:
            raise UntapedError
        return values.reshape(self._rows, -1, values.shape[-1])

    def _position(self, value: object) -> int | None:
        """Which trainable parameter `value` is, or is a mere reshaping of."""
        if not isinstance(value, Tensor):
            return None
        base = value._base
        if base is not None and value.is_contiguous() and value.numel() == base.numel():
            return self._positions.get(id(base)) if base.is_contiguous() else None
        return self._positions.get(id(value))

    def _working(self, value: Tensor | None) -> Tensor | None:
        """A parameter detached and in the working precision. Anything else stays in the graph."""
        if not isinstance(value, nn.Parameter):
            return value
        if id(value) not in self._copies:
            self._copies[id(value)] = value.detach().to(self._dtype)
        return self._copies[id(value)]


def _detached(weight: Tensor | None, bias: Tensor | None) -> dict[str, Tensor | None]:
    pairs = {"weight": weight, "bias": bias}
    return {
        name: value.detach() if isinstance(value, nn.Parameter) else value for name, value in pairs.items()
    }


_HANDLERS: dict[object, Callable[..., Tensor]] = {
    functional.linear: Tape._linear,
    functional.conv2d: Tape._conv2d,
    functional.batch_norm: Tape._batch_norm,
    functional.layer_norm: Tape._layer_or_group_norm,
    functional.group_norm: Tape._layer_or_group_norm,
    Tensor.expand: Tape._broadcast,
    Tensor.add: Tape._broadcast,
    Tensor.mul: Tape._broadcast,
}
