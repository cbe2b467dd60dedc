import pytest
import torch

from fedward_core.training.hardware import Hardware


@pytest.fixture(autouse=True)
def _seeded_shuffling():
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        yield


@pytest.fixture
def precision(monkeypatch):
    """Call it to compute on the CPU in that precision, native or not."""

    def use(dtype):
        monkeypatch.setattr(Hardware, "detect", lambda: Hardware(torch.device("cpu"), dtype))

    return use
