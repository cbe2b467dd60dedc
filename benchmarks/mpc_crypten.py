"""CrypTen 0.4.1 as the peer for encrypted inference, with its trusted third party as the dealer. Linux only."""

import copy
import importlib
import os
import sys
import tempfile
import time
import warnings
from functools import partial
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
import psutil
import torch
from torch import fx, nn
from torch.fx.experimental.optimization import fuse

from benchmarks.mpc_cost import Cost, forked, reply

OWNER, ASKER = 0, 1


def load() -> Any:
    # CrypTen imports a private part of torch that has since moved.
    moved = importlib.import_module("torch.onnx._internal.torchscript_exporter.registration")
    sys.modules["torch.onnx._internal.registration"] = moved
    try:
        crypten = importlib.import_module("crypten")
    except ModuleNotFoundError as error:
        raise SystemExit(f"The peer is not installed ({error}). Run `make bench`.") from None
    crypten.cfg.mpc.provider = "TTP"
    crypten.cfg.communicator.verbose = True  # Or it counts no rounds.
    return crypten


def measure(module: nn.Module, inputs: np.ndarray, parties: int, *, lean: bool) -> tuple[Cost, np.ndarray]:
    """One batch, with BatchNorm folded. Starting up and sharing the weights are not timed."""
    folded = fx.symbolic_trace(fuse(copy.deepcopy(module)))
    with tempfile.TemporaryDirectory() as folder:
        roles = [partial(_run, folded, inputs, lean, folder, parties, rank) for rank in range(parties + 1)]
        with forked(roles) as pipes:
            processes = [psutil.Process(reply(pipe)) for pipe in pipes]
            before, start = np.array([_usage(process) for process in processes]), time.perf_counter()
            for pipe in pipes[:parties]:
                pipe.send(None)
            logits, rounds = [reply(pipe) for pipe in pipes[:parties]][ASKER]
            wall = time.perf_counter() - start
            cpu, sent = (np.array([_usage(process) for process in processes]) - before).T
    return Cost(float(cpu.sum()), wall, int(sent[:parties].max()), int(sent[parties]), rounds), logits


def _usage(process: psutil.Process) -> tuple[float, int]:
    return sum(process.cpu_times()[:2]), process.io_counters().write_chars


def _run(
    model: fx.GraphModule,
    inputs: np.ndarray,
    lean: bool,
    folder: str,
    parties: int,
    rank: int,
    pipe: Connection,
) -> None:
    warnings.simplefilter("ignore")
    os.environ |= {"RANK": str(rank), "WORLD_SIZE": str(parties), "RENDEZVOUS": f"file://{folder}/meeting"}
    os.environ |= {"DISTRIBUTED_BACKEND": "gloo", "GLOO_SOCKET_IFNAME": "lo"}
    crypten = load()
    if rank == parties:
        pipe.send(os.getpid())
        crypten.mpc.provider.TTPServer()
        return
    crypten.init()
    with crypten.no_grad():
        interpreter = _Encrypted(model, crypten, lean)
        pipe.send(os.getpid())
        reply(pipe)
        crypten.reset_communication_stats()
        logits = interpreter.run(crypten.cryptensor(torch.tensor(inputs), src=ASKER)).get_plain_text()
    pipe.send((logits.numpy(), crypten.communicator.get().comm_rounds))
    reply(pipe)  # Stays alive to be measured.


class _Encrypted(fx.Interpreter):
    """Runs each layer by the tensor method that `crypten.nn` uses for it."""

    def __init__(self, model: fx.GraphModule, crypten: Any, lean: bool) -> None:
        super().__init__(model)
        self._crypten, self._lean = crypten, lean
        self._shares = {
            name: crypten.cryptensor(value, src=OWNER) for name, value in model.named_parameters()
        }

    def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
        return args[0].flatten(1) if target is torch.flatten else target(*args, **kwargs)

    def call_module(self, target: Any, args: Any, kwargs: Any) -> Any:
        (x,), layer = args, self.fetch_attr(target)
        weight: Any = self._shares.get(f"{target}.weight")
        bias: Any = self._shares.get(f"{target}.bias")
        match layer:
            case nn.Conv2d():
                return x.conv2d(weight, stride=layer.stride, padding=layer.padding) + bias.view(-1, 1, 1)
            case nn.Linear():
                return x.matmul(weight.t()) + bias
            case nn.ReLU():
                return x.relu()
            case nn.MaxPool2d() if self._lean:
                return self._max_without_argmax(x, layer)
            case nn.MaxPool2d():
                return x.max_pool2d(layer.kernel_size, padding=layer.padding, stride=layer.stride)
            case nn.AdaptiveAvgPool2d(output_size=1):
                return x.mean(dim=(2, 3), keepdim=True)
            case nn.AdaptiveAvgPool2d():
                return x.adaptive_avg_pool2d(layer.output_size)
            case nn.Flatten():
                return x.flatten(1)
            case nn.Identity() | nn.Dropout():
                return x
        raise NotImplementedError(layer)

    def _max_without_argmax(self, x: Any, layer: Any) -> Any:
        """CrypTen's own max-pool also finds where each maximum is, which inference never uses."""
        size, stride, padding = layer.kernel_size, layer.stride, layer.padding
        padded = x.pad((padding,) * 4, value=-100)
        rivals = padded.unfold(2, size, stride).unfold(3, size, stride).flatten(4).permute(4, 0, 1, 2, 3)
        while pairs := rivals.size(0) // 2:
            a, b = rivals[:pairs], rivals[pairs : 2 * pairs]
            rivals = self._crypten.cat([b + (a - b).relu(), rivals[2 * pairs :]])
        return rivals[0]
