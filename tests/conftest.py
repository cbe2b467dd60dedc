import os
import tempfile
from pathlib import Path

import pytest

# Before any test imports Flower, Ray or PyTorch.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ["HF_HUB_OFFLINE"] = "1"


@pytest.fixture(autouse=True, scope="session")
def _isolated():
    """Flower and Ray stay on this machine, and nothing is written to the user's home or caches."""
    from fedward_core.flower import isolation

    with tempfile.TemporaryDirectory(prefix="fw") as scratch, pytest.MonkeyPatch.context() as patch:
        for name, value in isolation.environment(Path(scratch)).items():
            patch.setenv(name, value)
        patch.setenv("XDG_CACHE_HOME", f"{scratch}/cache")
        yield
