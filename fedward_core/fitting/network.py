"""Reading and replacing a model's last layer, and training the rest further with early stopping."""

import math

import numpy as np
import torch
from torch import nn

from fedward_core.bars import track
from fedward_core.errors import RangeError
from fedward_core.fitting.ridge import LabelledFeatures, LinearLayer
from fedward_core.models.classifier import Classifier
from fedward_core.models.heads import BIAS_INPUT
from fedward_core.settings import TrainingSettings
from fedward_core.tasks import Task
from fedward_core.training import local
from fedward_core.training.inputs import Examples

FEWEST_TO_VALIDATE = 10
"""Fewer validation cases than this cannot tell two networks apart."""
_ADAM_RATES = (1e-3, 1e-4)
_PATIENCE = 3
"""Training stops after this many epochs without a better validation loss."""


def is_linear(model: Classifier) -> bool:
    """Whether the last layer is all that the model learns."""
    return model.parameter_count == sum(values.numel() for values in _last(model).parameters())


def last_layer(model: Classifier) -> LinearLayer:
    """A copy of the layer that gives the logits."""
    layer = _last(model)
    bias = torch.zeros(layer.out_features) if layer.bias is None else layer.bias
    return LinearLayer(layer.weight.detach().numpy().T.copy(), bias.detach().numpy().copy())


@torch.no_grad()
def set_last_layer(model: Classifier, fitted: LinearLayer) -> None:
    """Make the model give `fitted`'s logits."""
    layer = _last(model)
    layer.weight.copy_(torch.tensor(fitted.weight.T))
    if layer.bias is None:  # A centred head's last input is a constant, whose weights are the bias.
        layer.weight[:, -1] += torch.tensor(fitted.bias / BIAS_INPUT)
    else:
        layer.bias.copy_(torch.tensor(fitted.bias))


def last_features(model: Classifier, examples: Examples) -> LabelledFeatures:
    """What the last layer reads for each of the examples."""
    layer = _last(model)
    parts = [np.zeros((0, layer.in_features), np.float32)]
    with layer.register_forward_pre_hook(lambda _, inputs: parts.append(inputs[0].cpu().numpy())):
        local.predict(model, examples.inputs)
    features = np.concatenate(parts)
    if not np.isfinite(features.sum()):
        raise RangeError(
            "The model's features are not finite, so training diverged. Lower the learning rate."
        )
    return LabelledFeatures(features, examples.labels, examples.patients)


def mean_loss(task: Task, probabilities: np.ndarray, labels: np.ndarray) -> float:
    """The task's loss per case. It is infinite if the model has diverged."""
    if not np.isfinite(probabilities).all():
        return math.inf
    loss = task.loss(torch.from_numpy(task.logits(probabilities)), torch.from_numpy(labels))
    return loss.item() / max(len(labels), 1)


def train_further(
    model: Classifier, train: Examples, val: Examples, settings: TrainingSettings, *, epochs: int
) -> None:
    """Train all that the plan trains, without clipping or noise, and keep the epoch that validates best.

    The plan's optimiser and Adam at two rates each get a short trial, and the best goes on. A small site may run
    more than `epochs`, since its epochs have few steps.
    """
    batch = min(settings.batch_size or 64, 64)
    epochs = max(epochs, min(30, math.ceil(200 * batch / len(train.labels))))
    one_epoch = settings.model_copy(update={"local_epochs": 1, "batch_size": batch})
    recipes = [
        one_epoch.model_copy(update={"optimiser": "adam", "learning_rate": rate}) for rate in _ADAM_RATES
    ]
    if len(val.labels) < FEWEST_TO_VALIDATE:
        local.train(
            model, train, recipes[0].model_copy(update={"local_epochs": epochs}), mechanism=None, size=0
        )
        return
    if settings.learning_rate and one_epoch not in recipes:
        recipes.append(one_epoch)
    start, trial = model.vector(), max(1, min(epochs // 5, 3))
    with track("Training this site's own model", trial * (len(recipes) - 1) + epochs) as advance:

        def run(
            recipe: TrainingSettings, best: tuple[float, np.ndarray], most: int
        ) -> tuple[float, np.ndarray]:
            model.load_vector(best[1])
            waited = 0
            for _ in range(most):
                local.train(model, train, recipe, mechanism=None, size=0)
                loss = mean_loss(model.task, local.predict(model, val.inputs), val.labels)
                advance(1)
                waited = 0 if loss < best[0] else waited + 1
                best = best if waited else (loss, model.vector())
                if waited == _PATIENCE or loss == math.inf:
                    break
            return best

        trials = [run(recipe, (math.inf, start), trial) for recipe in recipes]
        winner = int(np.argmin([loss for loss, _ in trials]))
        model.load_vector(run(recipes[winner], trials[winner], epochs - trial)[1])


def _last(model: Classifier) -> nn.Linear:
    return [layer for layer in model.private.modules() if isinstance(layer, nn.Linear)][-1]
