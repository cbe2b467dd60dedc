"""The kinds of round, aggregations and noise placements that exist. A new one needs one line here.

Each is the named class in the file of its own name, in the registry's package. It is loaded on first use.
"""

from collections.abc import Iterator, Mapping
from importlib import import_module
from typing import Any


class Registry(Mapping[str, Any]):
    def __init__(self, package: str, **classes: str) -> None:
        self._package = package
        self._classes = classes

    def __getitem__(self, name: str) -> Any:
        class_name = self._classes[name]
        return getattr(import_module(f"{self._package}.{name}"), class_name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._classes)

    def __len__(self) -> int:
        return len(self._classes)


TRAINING_ROUNDS = Registry(
    "fedward_core.rounds",
    weights="WeightsRound",
    gradients="GradientsRound",
)
"""By the value of `training.exchange`."""

AGGREGATIONS = Registry(
    "fedward_core.aggregation",
    masked="MaskedAggregation",
    encrypted="BfvAggregation",
    plain="PlainAggregation",
)
"""A study uses the first that applies to its plan."""

NOISE_PLACEMENTS = Registry(
    "fedward_core.dp.placement",
    shared="SharedNoise",
    sites="SitesNoise",
    coordinator="CoordinatorNoise",
)
"""By the value of `privacy.noise`. `auto` takes the first that is valid for the plan."""
