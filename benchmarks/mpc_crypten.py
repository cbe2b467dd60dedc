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
from timm.layers import BatchNormAct2d
from torch import fx, nn
from torch.fx.experimental.optimization import fuse
from torch.nn import functional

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
    folded = fx.symbolic_trace(fuse(_in_plain_layers(module)))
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


def _in_plain_layers(module: nn.Module) -> nn.Module:
    """A copy in which attention is spelled out, and BatchNorm stands apart from its ReLU so that it can fold."""
    module = copy.deepcopy(module)
    for name, layer in list(module.named_modules()):
        if hasattr(layer, "fused_attn"):
            vars(layer)["fused_attn"] = False
        if isinstance(layer, BatchNormAct2d):
            norm = nn.BatchNorm2d(layer.num_features, layer.eps).eval()
            norm.load_state_dict(layer.state_dict())
            module.set_submodule(name, nn.Sequential(norm, nn.ReLU()))
    return module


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
        self._crypten = crypten
        self._lean = lean
        weights = {name: value.detach() for name, value in model.named_parameters()}
        for name, norm in model.named_modules():
            if (
                isinstance(norm, nn.BatchNorm2d)
                and norm.running_var is not None
                and norm.running_mean is not None
            ):
                weights[f"{name}.weight"] = factor = norm.weight / (norm.running_var + norm.eps).sqrt()
                weights[f"{name}.bias"] = norm.bias - factor * norm.running_mean
        self._shares = {
            name: crypten.cryptensor(value.detach(), src=OWNER) for name, value in weights.items()
        }

    def get_attr(self, target: Any, args: Any, kwargs: Any) -> Any:
        return self._shares[target]

    def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
        if target is torch.cat:
            return self._crypten.cat(*args, **kwargs)
        if target is functional.layer_norm:
            x, _, weight, bias, eps = args + tuple(kwargs.values())
            x = x - x.mean(-1, keepdim=True)
            return x * (x.square().mean(-1, keepdim=True) + eps).inv_sqrt() * weight + bias
        return args[0].flatten(1) if target is torch.flatten else target(*args, **kwargs)

    def call_method(self, target: Any, args: Any, kwargs: Any) -> Any:
        if target == "softmax" and self._lean:
            powers = (args[0] - self._largest(args[0].permute(3, 0, 1, 2)).unsqueeze(-1)).exp()
            with self._crypten.cfg.temp_override({"functions.reciprocal_all_pos": True}):
                return powers * powers.sum(-1, keepdim=True).reciprocal()
        return super().call_method(target, args, kwargs)

    def call_module(self, target: Any, args: Any, kwargs: Any) -> Any:
        (x,), layer = args, self.fetch_attr(target)
        weight: Any = self._shares.get(f"{target}.weight")
        bias: Any = self._shares.get(f"{target}.bias")
        match layer:
            case nn.Conv2d():
                y = x.conv2d(weight, stride=layer.stride, padding=layer.padding)
                return y if bias is None else y + bias.view(-1, 1, 1)
            case nn.BatchNorm2d():
                return x * weight.view(-1, 1, 1) + bias.view(-1, 1, 1)
            case nn.GELU():
                return x * (1.702 * x).sigmoid()  # CrypTen has no GELU, and its erf costs more than this.
            case nn.AvgPool2d():
                return x.avg_pool2d(layer.kernel_size, stride=layer.stride)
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
        windows = padded.unfold(2, size, stride).unfold(3, size, stride).flatten(4)
        return self._largest(windows.permute(4, 0, 1, 2, 3))

    def _largest(self, rivals: Any) -> Any:
        while pairs := rivals.size(0) // 2:
            a, b = rivals[:pairs], rivals[pairs : 2 * pairs]
            rivals = self._crypten.cat([b + (a - b).relu(), rivals[2 * pairs :]])
        return rivals[0]
