import re

import pytest
import torch
from torch import nn

import fedward
from fedward_core.errors import ModelError
from tests.support.examples import model_of


def small_net(activation=nn.ReLU):
    return nn.Sequential(nn.Flatten(), nn.Linear(3 * 28 * 28, 8), activation(), nn.Linear(8, 2))


def test_edited_function_gets_another_name():
    def edited():
        return small_net(nn.Tanh)

    edited.__name__ = "small_net"
    assert (
        fedward.register_model(small_net)
        == fedward.register_model(small_net)
        != fedward.register_model(edited)
    )


def test_run_from_another_python_opens_under_the_name_that_its_error_gives():
    stored, images = "python.small_net_0123456789ab", torch.randn(2, 3, 28, 28)
    todays = fedward.register_model(small_net)
    with pytest.raises(ModelError, match="register_model") as error:
        model_of(stored)
    fedward.register_model(small_net, name=re.search('name="(.+)"', str(error.value))[1])
    assert model_of(stored)(images).equal(model_of(todays)(images))
