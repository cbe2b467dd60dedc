import os
import shutil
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


@pytest.fixture(scope="session")
def browser():
    from playwright.sync_api import sync_playwright

    path = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if path is None:
        pytest.skip("There is no Chromium on PATH.")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-background-networking"])
