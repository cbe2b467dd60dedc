import numpy as np
import pytest
import torch

from fedward_core.errors import DataError
from fedward_core.models.classifier import build
from fedward_core.mpc.classifiers import front_of, program_of, public_names
from fedward_core.settings import ModelSettings
from tests.support.mpc import encrypted_logits

IMAGES = np.random.default_rng(0).uniform(-2, 2, (2, 3, 32, 32)).astype(np.float32)


def untrained(name, train, private=True):
    return build(
        ModelSettings(name=name, image_size=32, train=train, last_blocks=1), 3, 0, private_training=private
    )


def trained(*settings):
    model = untrained(*settings)
    vector = model.vector()
    model.load_vector(vector + np.random.default_rng(0).uniform(0, 0.02, vector.shape).astype(np.float32))
    return model


@pytest.mark.parametrize(
    ("name", "train", "private", "asked_with"),
    [
        ("lenet", "all", True, (3, 32, 32)),
        ("mini_resnet", "lora", False, (3, 32, 32)),
        ("lenet", "last", True, (32, 2, 2)),
        ("test_resnet", "last", False, (192, 2, 2)),
        ("test_vit", "last", True, (64, 1, 5)),
        ("test_vit", "lora", True, (64, 1, 5)),
    ],
)
def test_the_asker_runs_the_frozen_first_layers_from_the_plan_alone(name, train, private, asked_with):
    model, start = trained(name, train, private), untrained(name, train, private)
    owners, askers = model.for_encryption().state_dict(), start.for_encryption().state_dict()
    assert all(torch.equal(owners[key], askers[key]) for key in public_names(model) & owners.keys())

    program, batch = program_of(model), front_of(start)(IMAGES)
    assert sorted(batch.shape[1:]) == sorted(asked_with)
    assert (
        np.abs(encrypted_logits(program, batch) - model(torch.tensor(IMAGES)).detach().numpy()).max() < 1e-3
    )


def test_the_cut_and_its_scale_show_nothing_of_the_trained_weights():
    assert program_of(trained("lenet", "last")).structure == program_of(untrained("lenet", "last")).structure


def test_an_asker_that_skips_the_first_layers_is_told_and_a_huge_activation_is_flagged(consortium):
    model = trained("lenet", "last")
    program, batch = program_of(model), front_of(model)(IMAGES)
    consortium.serve("north-1", lambda _: program)
    with pytest.raises(DataError, match="takes inputs of shape"):
        list(consortium.ask([IMAGES]))
    batch[1] *= 1e6
    assert np.isnan(*consortium.ask([batch])).tolist() == [[False] * 3, [True] * 3]
