"""Hospitals train and use medical image classifiers together, privately and provably.

>>> import fedward
>>> run = fedward.simulate("joint", data={"path": "labels.csv"}, privacy={"epsilon": 3})  # doctest: +SKIP
>>> run.summary.test.accuracy  # doctest: +SKIP
"""

from importlib import import_module
from typing import TYPE_CHECKING

from fedward_core.errors import FedwardError

if TYPE_CHECKING:
    from fedward.images import read_image, read_volume
    from fedward.run import Run
    from fedward.simulation import simulate
    from fedward_core.models.factories import register_model

__all__ = ["FedwardError", "Run", "read_image", "read_volume", "register_model", "simulate"]

_LAZY = {
    "Run": "fedward.run",
    "read_image": "fedward.images",
    "read_volume": "fedward.images",
    "register_model": "fedward_core.models.factories",
    "simulate": "fedward.simulation",
}


def __getattr__(name: str) -> object:
    """Importing on first use keeps `import fedward` and `fedward --help` instant."""
    if name not in _LAZY:
        raise AttributeError(f"module 'fedward' has no attribute {name!r}")
    return getattr(import_module(_LAZY[name]), name)
