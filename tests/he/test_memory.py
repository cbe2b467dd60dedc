"""Peak memory of each step, as the kernel counts it, so that SEAL's own allocations are included."""

import json
import subprocess
import sys

import pytest

ROUND = """
import json, re, sys
from pathlib import Path
import numpy as np
from fedward_core.he.coordinator import EncryptedSum
from fedward_core.he.packing import Width
from fedward_core.he.site import SecretKey

def peak():
    return 1024 * int(re.search(r"VmHWM:\\s*(\\d+)", Path("/proc/self/status").read_text())[1])

growth = {}
def step(name, function, *arguments, **options):
    Path("/proc/self/clear_refs").write_text("5")  # Resets this process's peak.
    before = peak()
    result = function(*arguments, **options)
    growth[name] = peak() - before
    return result

length = int(sys.argv[1])
key, values, total = SecretKey.generate(), np.full(length, -3, np.int8), EncryptedSum(length, Width.NARROW)
step("first add", total.add, step("encrypt", key.encrypt, values, Width.NARROW, bound=3))
step("second add", total.add, key.encrypt(values, Width.NARROW, bound=3))
step("noise", total.add_plain, values)
download = step("serialise", total.to_bytes)
del total
decrypted = step("decrypt", key.decrypt, download)
assert len(decrypted) == length and decrypted.min() == decrypted.max() == -9
print(json.dumps(growth))
"""
OUTPUT_BYTES_PER_VALUE = {
    "encrypt": 4.01,
    "first add": 8,
    "second add": 0,
    "noise": 0,
    "serialise": 8,
    "decrypt": 8,
}


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("length", [8_600_000, pytest.param(86_000_000, marks=pytest.mark.slow)])
def test_no_step_needs_much_more_memory_than_its_output(length):
    command = [sys.executable, "-c", ROUND, str(length)]
    growth = json.loads(subprocess.check_output(command, timeout=300))
    beyond_output = {step: growth[step] - size * length for step, size in OUTPUT_BYTES_PER_VALUE.items()}
    print(beyond_output)
    assert max(beyond_output.values()) < 16 * 2**20, beyond_output
