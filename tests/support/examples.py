"""Generated images as a site would hold them."""

import numpy as np

from fedward_core.data.archives import reference
from fedward_core.data.generated import generate
from fedward_core.models.classifier import Classifier, Network, build
from fedward_core.settings import ModelSettings
from fedward_core.tasks import Multiclass
from fedward_core.training.inputs import Examples, Inputs

CLASSES = 4


def model_of(name, *, private=True, seed=0, **settings):
    return build(ModelSettings(name=name, **settings), CLASSES, seed, private_training=private)


def saved_images(folder, pixels, name="tiles"):
    path = folder / f"{name}.npz"
    np.savez(path, images=pixels)
    return [reference(path, "images", index) for index in range(len(pixels))]


def examples_for(model, folder, count, *, patients=None, seed=0):
    tiles = generate(count, seed)
    images = saved_images(folder, tiles.images, f"tiles-{count}-{seed}")
    owners = tiles.patients if patients is None else np.array(patients)
    return Examples(Inputs(model, images, folder / "cache"), tiles.labels, owners)


def with_network(*layers):
    """A classifier of 16 px images made of `layers`, which end in logits."""
    network = Network(*layers)
    network.freeze_statistics(everywhere=True)
    settings = ModelSettings(name="made-up", image_size=16)
    return Classifier(settings, Multiclass(CLASSES), None, network, mean=(0.5,) * 3, std=(0.25,) * 3)


def awaken(model):
    """Give values to layers that start at zero, which would hide the gradients of others."""
    vector = model.vector()
    model.load_vector(np.where(vector == 0, np.random.default_rng(0).normal(0, 0.02, len(vector)), vector))
    return model
