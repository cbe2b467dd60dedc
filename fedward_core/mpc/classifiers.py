"""A study's classifier under encryption: the owner's program, and the first layers that an asker runs itself."""

from collections.abc import Callable

import numpy as np

from fedward_core.models.classifier import Classifier
from fedward_core.models.routing import WithNearness
from fedward_core.mpc.plain import TracedModel
from fedward_core.mpc.program import Program
from fedward_core.mpc.tracing import calibrate, trace


def program_of(model: Classifier, *, routed: bool = False) -> Program:
    """What the owner of a trained model serves. A member of a `routed` ensemble adds its nearness."""
    if routed:
        return calibrate(WithNearness(model), model.input_shape)
    return calibrate(model.for_encryption(), model.input_shape, public_names(model))


def front_of(model: Classifier) -> Callable[[np.ndarray], np.ndarray]:
    """What an asker does to a batch before `infer`. The untrained model of the same plan is enough to know it."""
    front = traced(model).front if public_names(model) else None
    return front or (lambda batch: batch)


def traced(model: Classifier) -> TracedModel:
    """Raises ModelError if the model cannot run under encryption."""
    return trace(model.for_encryption(), model.input_shape, public_names(model))


def public_names(model: Classifier) -> set[str]:
    """The parameters and buffers that training never changes, so that every member has them from the plan.

    A layer with a LoRA adapter has another name once the adapter is merged, so it does not count.
    """
    names = {name for name, parameter in model.private.named_parameters() if not parameter.requires_grad}
    frozen_layers = {name.rpartition(".")[0] for name in names}
    frozen_layers -= {name.rpartition(".")[0] for name in model.private.trainable()}
    return names | {
        name for name, _ in model.private.named_buffers() if name.rpartition(".")[0] in frozen_layers
    }
