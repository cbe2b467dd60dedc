"""Every patient's gradient from one forward and one backward pass.

The tape stands between a network and torch. Where an operation uses a trainable parameter, it runs the
operation on a detached copy and hooks the result; the hook turns the result's gradient into a term. It
watches operations, not modules, so subclassed layers, bare parameters and in-place sums need no special care.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from fedward_core.torch_internals import times_changed, viewed
from fedward_core.training import samplers
from fedward_core.training.passes import Pass
from fedward_core.training.terms import Explicit, Term, product_term

Tap = tuple[Tensor | None, Callable[[Tensor], Term | Tensor]]
"""A parameter, and what makes its term, or its gradient per row, from the gradient of a result."""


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
        """The gradients of `loss()`, a sum over a batch of `rows`, by position in `parameters`."""
        self._layout, self._rows = layout, rows
        self._terms: dict[int, Term] = {}
        self._roots: list[Tensor] = []
        with self:
            total = loss()
        # A gradient that still reaches a parameter has gone round the tape.
        reached = torch.autograd.grad(total, [*self._parameters, *self._roots], allow_unused=True)
        _require(all(gradient is None for gradient in reached[: len(self._parameters)]))
        terms, self._terms, self._roots = self._terms, {}, []
        return terms

    def __torch_function__(
        self, func: Any, types: object, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        rule = _RULES.get(func)
        if rule and any(self._position(value) is not None for value in (*args, *kwargs.values())):
            return rule(self, func, *args, **kwargs)
        return func(*args, **kwargs)

    def _linear(self, func: Any, input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        _require(input.dim() > 1 and len(input) % self._rows == 0)
        # In two dimensions the result is not a view, whose hooks an in-place operation would drop.
        flat = input.to(self._dtype).reshape(-1, input.shape[-1])
        output = func(flat, self._working(weight), self._working(bias))

        def of_weight(backprops: Tensor) -> Term:
            return product_term(self._by_row(backprops), self._by_row(flat), self._layout, weight.shape)

        taps: list[Tap] = [(weight, of_weight), (bias, lambda backprops: self._by_row(backprops).sum(1))]
        return self._hooked(output, flat, taps).view(*input.shape[:-1], -1)

    def _conv2d(self, func: Any, *operands: Any, **options: Any) -> Tensor:
        _require(len(operands) == 7 and not options)
        input, weight, bias, stride, padding, dilation, groups = operands
        _require(len(input) == self._rows and not isinstance(padding, str))
        maps = input.to(self._dtype)
        output = func(maps, self._working(weight), self._working(bias), stride, padding, dilation, groups)

        def of_weight(backprops: Tensor) -> Term | Tensor:
            if groups > 1:
                return samplers.grouped_convolution(maps, backprops, weight.shape, *operands[3:])
            patches = samplers.patches(maps, weight.shape, stride, padding, dilation)
            return product_term(samplers.by_position(backprops), patches, self._layout, weight.shape)

        return self._hooked(output, maps, [(weight, of_weight), (bias, samplers.channel_sums)])

    def _batch_norm(self, func: Any, maps: Tensor, mean: Tensor, variance: Tensor, **options: Any) -> Tensor:
        _require(len(maps) == self._rows and not options["training"])
        of_weight = partial(samplers.batch_norm, maps, mean, variance, options["eps"])
        output = func(maps, mean, variance, **_detached(options))
        return self._hooked(
            output, maps, [(options["weight"], of_weight), (options["bias"], samplers.channel_sums)]
        )

    def _layer_norm(self, func: Any, tokens: Tensor, shape: Sequence[int], **options: Any) -> Tensor:
        _require(len(shape) == 1 and tokens.dim() > 1 and len(tokens) % self._rows == 0)

        def of_weight(backprops: Tensor) -> Tensor:
            return samplers.layer_norm(self._by_row(tokens), options["eps"], self._by_row(backprops))

        taps: list[Tap] = [
            (options["weight"], of_weight),
            (options["bias"], lambda backprops: self._by_row(backprops).sum(1)),
        ]
        return self._hooked(func(tokens, shape, **_detached(options)), tokens, taps)

    def _group_norm(self, func: Any, maps: Tensor, groups: int, **options: Any) -> Tensor:
        _require(len(maps) == self._rows)
        of_weight = partial(samplers.group_norm, maps, groups, options["eps"])
        output = func(maps, groups, **_detached(options))
        return self._hooked(
            output, maps, [(options["weight"], of_weight), (options["bias"], samplers.channel_sums)]
        )

    def _broadcast(self, func: Any, *operands: Any, **options: Any) -> Tensor:
        """A bare parameter, such as a class token, becomes one copy per row, each with its own gradient."""
        dimensions = max((operand.dim() for operand in operands if isinstance(operand, Tensor)), default=0)
        spread = [self._spread(operand, dimensions) for operand in operands]
        try:
            output = func(*spread, **options)
        except RuntimeError:
            raise UntapedError from None
        # The batch must come from the other operand or the sizes asked for, not from the copies.
        _require(output.shape == func(*operands, **options).shape)
        return output

    def _spread(self, operand: Any, dimensions: int) -> Any:
        if self._position(operand) is None:
            return operand
        shape = (1,) * (dimensions - operand.dim()) + operand.shape
        _require(dimensions > 1 and shape[0] == 1)
        copies = operand.detach().view(shape).expand(self._rows, *shape[1:])
        return self._hooked(copies, copies, [(operand, lambda backprops: backprops)])

    def _hooked(self, output: Tensor, kept: Tensor, taps: list[Tap]) -> Tensor:
        """Call each trainable parameter's tap with the gradient of `output`. The taps read `kept`."""
        if not output.requires_grad:
            self._roots.append(output.requires_grad_())
            output = output.clone()
        output.register_hook(partial(self._record, [kept], times_changed(kept), taps))
        return output

    def _record(self, kept: list[Tensor], version: int, taps: list[Tap], backprops: Tensor) -> None:
        # Emptying both lists lets go of the layer's input as soon as it has served.
        _require(times_changed(kept.pop()) == version)
        while taps:
            parameter, tap = taps.pop()
            if (position := self._position(parameter)) is not None:
                # The norm of a shared parameter's gradient is not made of its uses' norms.
                _require(position not in self._terms)
                term = tap(backprops)
                if isinstance(term, Tensor):
                    term = Explicit(term, self._layout, self._parameters[position].shape)
                self._terms[position] = term

    def _by_row(self, values: Tensor) -> Tensor:
        return values.detach().reshape(self._rows, -1, values.shape[-1])

    def _position(self, value: object) -> int | None:
        """Which trainable parameter `value` is, or is a mere reshaping of."""
        if not isinstance(value, Tensor) or not value.requires_grad:
            return None
        base = viewed(value)
        if base is not None and base.numel() == value.numel() and base.dim() == 1 and value.is_contiguous():
            value = base
        return self._positions.get(id(value))

    def _working(self, value: Tensor | None) -> Tensor | None:
        """A parameter detached and in the working precision. Anything else stays in the graph."""
        if not isinstance(value, nn.Parameter):
            return value
        if id(value) not in self._copies:
            self._copies[id(value)] = value.detach().to(self._dtype)
        return self._copies[id(value)]


def _require(condition: bool) -> None:
    if not condition:
        raise UntapedError


def _detached(options: dict[str, Any]) -> dict[str, Any]:
    return {key: each.detach() if isinstance(each, nn.Parameter) else each for key, each in options.items()}


_RULES: dict[object, Callable[..., Tensor]] = {
    functional.linear: Tape._linear,
    functional.conv2d: Tape._conv2d,
    functional.batch_norm: Tape._batch_norm,
    functional.layer_norm: Tape._layer_norm,
    functional.group_norm: Tape._group_norm,
    Tensor.expand: Tape._broadcast,
    Tensor.add: Tape._broadcast,
    Tensor.mul: Tape._broadcast,
}
