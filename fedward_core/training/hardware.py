"""Where a site computes, and in what precision."""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any, Self

import torch
from torch import nn

from fedward_core.errors import ModelError


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    dtype: torch.dtype
    """Of convolutions and matrix products. Weights, updates and clipping are never below float32."""

    @classmethod
    def detect(cls) -> Self:
        """The device that `FEDWARD_DEVICE` names, or else CUDA if present; bfloat16 where it is native."""
        gpus = torch.cuda.device_count()
        choices = ["cpu", *(["cuda"] if gpus else []), *(f"cuda:{index}" for index in range(gpus))]
        name = os.environ.get("FEDWARD_DEVICE") or ("cuda" if gpus else "cpu")
        if name not in choices:
            raise ModelError(f'FEDWARD_DEVICE is "{name}". On this machine, set it to one of {choices}.')
        if name == "cpu":
            native = torch.cpu._is_avx512_bf16_supported()
        else:
            native = torch.cuda.get_device_capability(name) >= (8, 0)
        return cls(torch.device(name), torch.bfloat16 if native else torch.float32)

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.dtype == torch.bfloat16)

    @contextmanager
    def hosting(self, module: nn.Module) -> Iterator[None]:
        """Lend `module` to the device, channels last. It comes back to the CPU in eval mode."""
        _keep_freed_memory()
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


@cache
def _keep_freed_memory() -> None:
    """glibc hands each freed tensor back to the kernel, and faulting it in again slows every step."""
    if platform.libc_ver()[0] == "glibc":
        m_trim_threshold, m_mmap_threshold = -1, -3
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(m_trim_threshold, 2**30)
        mallopt(m_mmap_threshold, 2**25)


def _move(module: nn.Module, device: torch.device, layout: torch.memory_format) -> None:
    module.to(device)
    for layer in module.modules():
        if isinstance(layer, nn.Conv2d):
            layer.weight.data = layer.weight.data.to(memory_format=layout)
