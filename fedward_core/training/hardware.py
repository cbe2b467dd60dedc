"""Where a site computes, and in what precision."""

import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import cache
from typing import Any, Self

import torch
from torch import nn

from fedward_core import torch_internals
from fedward_core.allocator import keep_freed_memory
from fedward_core.cores import usable_cores
from fedward_core.errors import ModelError
from fedward_core.training.convolutions import FastConvolutions

_REMEDY = "To use that GPU, install a PyTorch build that suits it and its driver"


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    dtype: torch.dtype
    """Of convolutions and matrix products. Weights, updates and clipping are never below float32."""

    @classmethod
    def detect(cls) -> Self:
        """The first usable GPU, or else the CPU. bfloat16 where it is native, unless `FEDWARD_BFLOAT16=0`."""
        gpu = next(_usable_gpus(), None)
        if gpu is None:
            device = torch.device("cpu")
            native = torch_internals.cpu_has_bfloat16()
        else:
            device = torch.device("cuda", gpu)
            native = torch.cuda.get_device_capability(gpu) >= (8, 0)
        allowed = os.environ.get("FEDWARD_BFLOAT16") != "0"
        return cls(device, torch.bfloat16 if native and allowed else torch.float32)

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.dtype == torch.bfloat16)

    def fast_convolutions(self) -> AbstractContextManager[object]:
        """For any number of passes, while the frozen weights stay as they are."""
        gains = self == FLOAT32_CPU and torch_internals.cpu_has_onednn()
        return FastConvolutions() if gains else nullcontext()

    @contextmanager
    def hosting(self, module: nn.Module) -> Iterator[None]:
        """Lend `module` to the device, channels last. It comes back to the CPU in eval mode."""
        keep_freed_memory()
        if self.device.type == "cuda":
            # TF32 keeps 10 bits of a float32 number, too few for the clip's margin. All threads share the switch.
            torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
        _move(module, self.device, torch.channels_last)
        # On a CPU, timm's attention runs faster in bfloat16 as two plain products than fused.
        plain = self.device.type == "cpu" and self.dtype == torch.bfloat16
        fused: list[Any] = [layer for layer in module.modules() if plain and vars(layer).get("fused_attn")]
        for layer in fused:
            layer.fused_attn = False
        try:
            yield
        finally:
            for layer in fused:
                layer.fused_attn = True
            _move(module.eval(), torch.device("cpu"), torch.contiguous_format)
            module.zero_grad()


FLOAT32_CPU = Hardware(torch.device("cpu"), torch.float32)


def allowed_cores() -> int:
    """How many cores this process may keep busy. `OMP_NUM_THREADS` sets it, as Ray does for its workers."""
    given = os.environ.get("OMP_NUM_THREADS", "")
    return int(given) if given.isdecimal() and int(given) else usable_cores()


def usable_gpus() -> list[int]:
    """The CUDA indices that `FEDWARD_DEVICE` allows and that this build of PyTorch can compute on.

    A GPU that cannot be used is left out with a warning. If it was asked for by name, that is an error.
    """
    return list(_usable_gpus())


def _usable_gpus() -> Iterator[int]:
    asked = os.environ.get("FEDWARD_DEVICE", "").strip().lower()
    if asked == "cpu":
        return
    present = list(range(torch.cuda.device_count()))
    choices = {
        "cpu": [],
        **({"cuda": present} if present else {}),
        **{f"cuda:{gpu}": [gpu] for gpu in present},
    }
    if asked and asked not in choices:
        raise ModelError(f'FEDWARD_DEVICE is "{asked}". On this machine, set it to one of {list(choices)}.')
    candidates = choices[asked] if asked else present
    if asked and all(map(_fault_of, candidates)):
        raise ModelError(
            f'FEDWARD_DEVICE is "{asked}", but {_fault_of(candidates[0])}. {_REMEDY}, or set FEDWARD_DEVICE=cpu.'
        )
    for gpu in candidates:
        if fault := _fault_of(gpu):
            _warn_once(f"{fault}, so fedward uses the CPU or another GPU. {_REMEDY}.")
        else:
            yield gpu


@cache
def _fault_of(gpu: int) -> str | None:
    """Why a GPU cannot be used. Only a trial tells: the driver, the kernels and cuDNN must each support it."""
    try:
        with warnings.catch_warnings(action="ignore"):  # PyTorch's own advice runs to a screen.
            _try_kernels(torch.device("cuda", gpu))
    except Exception as error:  # PyTorch raises several unrelated types here.
        cause = str(error).strip().partition("\n")[0][:200].rstrip(".")
        return f"PyTorch {torch.__version__} cannot use GPU {gpu} ({cause})"
    return None


def _try_kernels(device: torch.device) -> None:
    maps = torch.ones(1, 1, 4, 4, device=device)
    nn.functional.conv2d(maps @ maps, maps).item()


@cache
def _warn_once(text: str) -> None:
    print(text, file=sys.stderr)


def _move(module: nn.Module, device: torch.device, layout: torch.memory_format) -> None:
    module.to(device)
    for layer in module.modules():
        if isinstance(layer, nn.Conv2d):
            layer.weight.data = layer.weight.data.to(memory_format=layout)
