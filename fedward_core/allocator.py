"""Keeping freed memory in the process, for work that makes and drops large arrays at every step."""

import ctypes
import gc
import platform
from functools import cache

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


@cache
def keep_freed_memory() -> None:
    """Stop glibc from handing each freed array back to the kernel, since faulting it in again is slow."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_TRIM_THRESHOLD, 2**30)
        mallopt(_M_MMAP_THRESHOLD, 2**25)


def return_freed_memory() -> None:
    """Hand back what a large job has left: garbage in cycles, and glibc's free pages. It takes a tenth of a second."""
    gc.collect()
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
