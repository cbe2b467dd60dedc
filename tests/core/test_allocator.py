import platform
import subprocess
import sys

import pytest

SCRIPT = """
import gc, numpy as np, psutil
from fedward_core.allocator import keep_freed_memory, return_freed_memory
gc.disable()
keep_freed_memory()
cycle = [np.ones(2**17) for _ in range(300)]
cycle.append(cycle)
del cycle
before = psutil.Process().memory_info().rss
return_freed_memory()
print((before - psutil.Process().memory_info().rss) >> 20)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="Only glibc is told to keep memory.")
def test_arrays_left_in_a_cycle_go_back_to_the_system():
    done = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True, check=True)
    assert int(done.stdout) > 280
