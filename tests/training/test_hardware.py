import pytest
import torch

from fedward_core.errors import ModelError
from fedward_core.training import hardware
from fedward_core.training.hardware import Hardware, usable_gpus


@pytest.fixture
def gpus(monkeypatch):
    """Call it with whether each GPU of a made-up machine works."""

    def install(*working, asked=""):
        def try_kernels(device):
            if not working[device.index]:
                raise RuntimeError("CUDA error: no kernel image is available\nFor debugging, ...")

        monkeypatch.setenv("FEDWARD_DEVICE", asked)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(working))
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (8, 0))
        monkeypatch.setattr(hardware, "_try_kernels", try_kernels)

    yield install
    hardware._fault_of.cache_clear()
    hardware._warn_once.cache_clear()


def test_unusable_gpu_gives_way_to_the_cpu_and_says_why_once(gpus, capsys):
    gpus(False)
    assert [Hardware.detect().device.type for _ in range(2)] == ["cpu", "cpu"]
    (line,) = capsys.readouterr().err.splitlines()
    assert "cannot use GPU 0 (CUDA error: no kernel image is available)" in line


@pytest.mark.parametrize(
    ("asked", "usable"), [("", [1, 2]), ("cuda", [1, 2]), ("cuda:2", [2]), (" CUDA:1", [1]), ("cpu", [])]
)
def test_device_is_the_first_that_is_allowed_and_works(gpus, asked, usable):
    gpus(False, True, True, asked=asked)
    assert usable_gpus() == usable
    assert Hardware.detect().device == torch.device(f"cuda:{usable[0]}" if usable else "cpu")


@pytest.mark.parametrize(("asked", "cause"), [("cuda:0", "no kernel image"), ("cuda:9", "'cpu', 'cuda'")])
def test_device_that_was_asked_for_and_cannot_be_had_is_refused(gpus, asked, cause):
    gpus(False, True, asked=asked)
    with pytest.raises(ModelError, match=f"FEDWARD_DEVICE.*{cause}"):
        Hardware.detect()


def test_trial_runs_real_kernels():
    hardware._try_kernels(torch.device("cpu"))
    with pytest.raises((RuntimeError, AssertionError)):
        hardware._try_kernels(torch.device("cuda", 99))


def test_bfloat16_can_be_switched_off(monkeypatch):
    monkeypatch.setenv("FEDWARD_BFLOAT16", "0")
    assert Hardware.detect().dtype == torch.float32
