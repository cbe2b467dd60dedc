"""Keeping freed memory for work that makes and drops large arrays at every step, and handing it back afterwards."""

import ctypes
import gc
import platform
from functools import cache

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


@cache
def keep_freed_memory() -> None:
    """Stop glibc from handing each freed array back to the kernel, since faulting it in again is slow."""
    if glibc := _glibc():
        glibc.mallopt(_M_TRIM_THRESHOLD, 2**30)
        glibc.mallopt(_M_MMAP_THRESHOLD, 2**25)


def return_freed_memory() -> None:
    """Hand back what a large job has left: garbage in cycles, and glibc's free pages."""
    gc.collect()
    if glibc := _glibc():
        glibc.malloc_trim(0)


@cache
def _glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
