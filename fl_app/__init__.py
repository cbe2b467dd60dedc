"""The Flower app: ServerApp, ClientApp and the Hydra configuration."""

import atexit
import os
import shutil
import sys
import tempfile
from pathlib import Path

from fedward_core.flower import isolation

# Flower's simulation process imports this package just before it starts Ray. So a plain `flwr run`,
# which none of our launchers wraps, also stays on this machine.
if "flwr.simulation.app" in sys.modules:
    _scratch = tempfile.mkdtemp(prefix="fw")
    atexit.register(shutil.rmtree, _scratch, ignore_errors=True)
    os.environ.update(isolation.environment(Path(_scratch)))
