"""SGD and Adam through torch's functional forms.

Making a `torch.optim.SGD` imports torch's compiler, which took 1.0 CPU-second on an AMD EPYC with torch 2.14.
A deployed site would pay that for every message, since each gets a new process.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import nn
from torch.optim.adam import adam
from torch.optim.sgd import sgd

from fedward_core.errors import PlanError
from fedward_core.settings import TrainingSettings


class Optimiser:
    """The plan's optimiser, for one round of local training."""

    def __init__(self, parameters: Sequence[nn.Parameter], settings: TrainingSettings) -> None:
        if settings.learning_rate is None:
            raise PlanError("Local training needs training.learning_rate. Set it.")
        self._parameters, self._settings, self._rate = parameters, settings, settings.learning_rate
        self._momenta = [torch.zeros_like(parameter) for parameter in parameters]
        adaptive = parameters if settings.optimiser == "adam" else ()
        self._squares = [torch.zeros_like(parameter) for parameter in adaptive]
        self._steps = [torch.zeros((), device=parameter.device) for parameter in adaptive]

    @torch.no_grad()
    def step(self) -> None:
        """Use up each parameter's `grad`."""
        parameters: list[torch.Tensor] = list(self._parameters)
        gradients = [torch.zeros_like(each) if each.grad is None else each.grad for each in parameters]
        shared: dict[str, Any] = {"lr": self._rate, "weight_decay": 0.0, "maximize": False, "fused": True}
        if self._settings.optimiser == "adam":
            state: Any = self._momenta, self._squares, [], self._steps
            adam(parameters, gradients, *state, amsgrad=False, beta1=0.9, beta2=0.999, eps=1e-8, **shared)
        else:
            momentum = self._settings.momentum
            buffers: list[Any] = self._momenta if momentum else [None] * len(parameters)
            sgd(parameters, gradients, buffers, momentum=momentum, dampening=0.0, nesterov=False, **shared)
        for parameter in parameters:
            parameter.grad = None
