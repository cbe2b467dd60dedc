"""Opacus's accountants, without the rest of Opacus.

Importing the package brings in PyTorch and its compiler, which takes seconds. The two files that do the
accounting need only NumPy and SciPy, so they are loaded on their own.
"""

import importlib.util
from functools import cache
from importlib.metadata import distribution
from types import ModuleType, SimpleNamespace
from typing import Literal


@cache
def analysis(name: Literal["rdp", "gdp"]) -> ModuleType:
    """The module `opacus.accountants.analysis.NAME`: Rényi DP or Gaussian DP."""
    path = distribution("opacus").locate_file(f"opacus/accountants/analysis/{name}.py")
    spec = importlib.util.spec_from_file_location(f"opacus_{name}", str(path))
    assert spec is not None
    assert spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    # Its one warning advises trying more orders. The bound holds at any order, and a filter must keep to one.
    vars(module)["warnings"] = SimpleNamespace(warn=lambda *_: None)
    return module
