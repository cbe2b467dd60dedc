"""Running a frozen backbone over many cases, with one batch on each core."""

import itertools
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache

import numpy as np
import torch

from fedward_core import torch_internals
from fedward_core.errors import ModelError
from fedward_core.inputs import input_for
from fedward_core.models.features import FeatureExtractor
from fedward_core.training.hardware import Hardware, allowed_cores
from fedward_core.training.kernels import speed_up
from fedward_core.training.pixels import normalise

_BACKBONES_IN_MEMORY = threading.Semaphore(2)
"""Sites in one process take turns. With two at a time, one computes while the other loads."""


def precision_of(extractor: FeatureExtractor, hardware: Hardware) -> str:
    """`bfloat16` where it is native. Elsewhere `int8` if the plan and the processor allow it, or `float32`."""
    if hardware.dtype == torch.bfloat16:
        return "bfloat16"
    return "int8" if extractor.settings.int8 and _has_kernels(hardware) else "float32"


@contextmanager
def extract(
    extractor: FeatureExtractor, cases: Sequence[str], hardware: Hardware
) -> Iterator[Iterator[np.ndarray]]:
    """Each case's features, in order, as they become ready."""
    rows, threads = _batch_rows(extractor, hardware), torch.get_num_threads()
    with _BACKBONES_IN_MEMORY, hardware.hosting(working := extractor.working_copy()):
        working.to(hardware.dtype)
        if _has_kernels(hardware):
            speed_up(working, int8=precision_of(extractor, hardware) == "int8")

        def work(start: int) -> list[np.ndarray]:
            with _free_cores():
                return _features(working, cases[start : start + rows], rows, hardware)

        # Whole batches side by side waste less than one batch split over the cores, and round alike on any number.
        pool = ThreadPoolExecutor(allowed_cores(), initializer=_use_one_core)
        try:
            yield itertools.chain.from_iterable(pool.map(work, range(0, len(cases), rows)))
        finally:
            pool.shutdown(cancel_futures=True)
            torch.set_num_threads(threads)  # The workers' setting also became the default for new threads.


@torch.inference_mode()
def _features(
    extractor: FeatureExtractor, cases: Sequence[str], rows: int, hardware: Hardware
) -> list[np.ndarray]:
    reading = input_for(extractor.settings)
    views = ((place, view) for place, case in enumerate(cases) for view in reading.views(case))

    def of_views() -> Iterator[tuple[int, np.ndarray]]:
        while batch := list(itertools.islice(views, rows)):
            places, pixels = zip(*batch, strict=True)
            # One shape for every batch, so that an image is rounded alike in any company.
            padded = np.stack([*pixels, *[np.zeros_like(pixels[0])] * (rows - len(pixels))])
            images = normalise(padded, extractor.mean, extractor.std).to(hardware.device, hardware.dtype)
            features = extractor(images)[: len(pixels)].cpu().numpy()
            if not np.isfinite(features).all():
                raise ModelError(f'"{extractor.name}" gives features that are not finite. Check its weights.')
            yield from zip(places, features, strict=True)

    by_case = itertools.groupby(of_views(), key=lambda pair: pair[0])
    return [reading.pool(row for _, row in pairs) for _, pairs in by_case]


def _batch_rows(extractor: FeatureExtractor, hardware: Hardware) -> int:
    """On a CPU, few enough for a layer's output to stay near the core's cache."""
    if hardware.device.type != "cpu":
        return 32
    return 8 if extractor.settings.image_size <= 256 else 2


def _has_kernels(hardware: Hardware) -> bool:
    is_native = hardware.dtype == torch.float32 or torch_internals.cpu_has_bfloat16()
    return hardware.device.type == "cpu" and is_native and torch_internals.cpu_has_onednn()


def _use_one_core() -> None:
    torch.get_num_threads()  # A thread's first call applies the default, which would undo the next line.
    torch.set_num_threads(1)


@cache
def _free_cores() -> threading.Semaphore:
    """All the sites in a process share its cores."""
    return threading.Semaphore(allowed_cores())
