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
    """Call it to compute in that precision, native or not. A machine with a GPU runs these tests on it."""
    device = Hardware.detect().device

    def use(dtype):
        monkeypatch.setattr(Hardware, "detect", lambda: Hardware(device, dtype))

    return use
