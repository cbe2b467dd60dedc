"""What a study's events add up to. The same code reads a running chain, a run's folder and the audit."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from contracts import abi
from contracts.records import Chains, load_records
from contracts.terms import UNBOUNDED, group_number
from fedward_core.errors import LedgerError
from fedward_core.folders import RunFolder
from fedward_core.plan import Plan

_CONSORTIUM_ONLY = {
    "Invited",
    "Removed",
    "Published",
    "CountsPartPosted",
    "CountsPosted",
    "WeightsFinal",
    "Closed",
}
VERSION_EVENTS = ("Attested", "Refused", "ModelFinal", "ModelRefused", "Pruned")
"""The events that change a version after it is posted."""


@dataclass(frozen=True)
class Version:
    """One round's model, as the ledger records it."""

    group: str
    round: int
    digest: str
    parent: str
    contributors: tuple[str, ...] = ()
    attested_by: tuple[str, ...] = ()
    final: bool = False
    pruned: bool = False
    refused: bool = False
    """So many refused it that it can never be final. Later rounds build on its parent."""
    refused_by: tuple[str, ...] = ()

    @property
    def kept(self) -> bool:
        """Whether the store must hold it."""
        return not self.pruned and not self.refused


@dataclass(frozen=True)
class AgreedWeights:
    """The ensemble weights that a majority of hospitals attested."""

    weights: tuple[float, ...]
    model_ids: tuple[str, ...]
    """Both in the order of `plan.groups`."""
    sites: tuple[str, ...]
    """Whose counts were summed."""


@dataclass
class History:
    """A study as its ledger tells it."""

    plan: Plan
    closed: bool = False
    invited: dict[str, tuple[Any, ...]] = field(default_factory=dict)
    """Each admitted site's seat."""
    removed: set[str] = field(default_factory=set)
    updates: int = 0
    _versions: dict[str, dict[int, Version]] = field(default_factory=lambda: defaultdict(dict))
    _published: dict[str, str] = field(default_factory=dict)
    _spent: dict[str, int] = field(default_factory=dict)
    _counts: dict[str, bytes] = field(default_factory=dict)
    _leading_counts: dict[str, bytes] = field(default_factory=lambda: defaultdict(bytes))
    _weights: AgreedWeights | None = None

    @classmethod
    def load(cls, run: Path) -> Self:
        """Read a run's folder with no chain running. It checks hashes; only the audit replays records."""
        folder = RunFolder(run)
        plan = folder.plan()
        return cls.of(plan, events_in(load_records(folder, plan)))

    @classmethod
    def of(cls, plan: Plan, events: Iterable[abi.ContractEvent]) -> Self:
        """Add up `events`, which are in the order that the chain has them."""
        history = cls(plan)
        names = Names(plan)
        for event in events:
            history._add(event, names)
        return history

    def versions(self, group: str) -> list[Version]:
        """All of a group's versions in order, with the pruned and refused ones."""
        group_number(self.plan, group)
        return list(self._versions[group].values())

    def latest_final(self, group: str) -> Version | None:
        """A group's newest final version."""
        return next((version for version in reversed(self.versions(group)) if version.final), None)

    def published_model(self, group: str) -> str | None:
        """The id of the finished model that the group vouched for."""
        return self._published.get(group)

    def final_weights(self) -> AgreedWeights | None:
        """The ensemble weights, once a majority of hospitals agrees on them."""
        return self._weights

    def epsilons(self) -> dict[str, float]:
        """Each site's latest ε. Sites that recorded none, or that privacy was off, are left out."""
        return {site: spent / 1e6 for site, spent in self._spent.items() if spent != UNBOUNDED}

    def unprotected(self) -> list[str]:
        """The sites that recorded a release with privacy off."""
        return [site for site, spent in self._spent.items() if spent == UNBOUNDED]

    def counts(self) -> dict[str, np.ndarray]:
        """Each site's tuning counts. Malformed ones are left out, so that one site cannot stop the others."""
        tables = {}
        for site, packed in self._counts.items():
            with suppress(ValueError, IndexError):
                values = np.frombuffer(packed, "<i8")
                tables[site] = values[1:].reshape(-1, values[0]).astype(np.int64)
        return tables

    def _add(self, event: abi.ContractEvent, names: Names) -> None:
        groups = self.plan.groups
        match event.name, event.values:
            case "Invited", (site, *_):
                self.invited[names.of(site)] = event.values
            case "Removed", (site, _):
                self.removed.add(names.of(site))
            case "UpdatePosted", _:
                self.updates += 1
            case "ModelPosted", (number, round_, digest, parent, sites) if number < len(groups):
                version = Version(groups[number], round_, digest.hex(), parent.hex(), names.in_order(sites))
                self._versions[version.group][round_] = version
            case name, (number, round_, *sites) if name in VERSION_EVENTS and number < len(groups):
                line = self._versions[groups[number]]
                line[round_] = _changed(line[round_], name, *map(names.of, sites))
            case "Published", (number, digest) if number < len(groups):
                self._published[groups[number]] = digest.hex()
            case "Spent", (site, spent):
                self._spent[names.of(site)] = max(spent, self._spent.get(names.of(site), 0))
            case "CountsPartPosted", (site, packed):
                self._leading_counts[names.of(site)] += packed
            case "CountsPosted", (site, packed):
                self._counts[names.of(site)] = self._leading_counts[names.of(site)] + packed
            case "WeightsFinal", (packed, ids, sites):
                weights = tuple(np.frombuffer(packed, "<f8").tolist())
                self._weights = AgreedWeights(
                    weights, tuple(each.hex() for each in ids), names.in_order(sites)
                )
            case "Closed", _:
                self.closed = True


def _changed(version: Version, event: str, *sites: str) -> Version:
    match event:
        case "Attested":
            return replace(version, attested_by=version.attested_by + sites)
        case "Refused":
            return replace(version, refused_by=version.refused_by + sites)
        case "ModelFinal":
            return replace(version, final=True)
        case "ModelRefused":
            return replace(version, refused=True)
    return replace(version, pruned=True)


class Names:
    """Sites' names by address. One that this copy of the plan lacks goes by its address."""

    def __init__(self, plan: Plan) -> None:
        self._sites = {site.address: (place, site.name) for place, site in enumerate(plan.members)}

    def of(self, address: str) -> str:
        """A site's name."""
        return self._find(address)[1]

    def in_order(self, addresses: Iterable[str]) -> tuple[str, ...]:
        """The names in the plan's order."""
        return tuple(name for _, name in sorted(map(self._find, addresses)))

    def _find(self, address: str) -> tuple[int, str]:
        return self._sites.get(address.lower(), (len(self._sites), address.lower()))


def events_in(chains: Chains) -> Iterator[abi.ContractEvent]:
    """The events of all chains. From a hospital's own chain, only those about its training count."""
    for hospital, records in chains.items():
        events = (abi.decode_event(log) for record in records for log in record.logs[1:])
        yield from (event for event in events if hospital is None or event.name not in _CONSORTIUM_ONLY)


def pack_counts(counts: np.ndarray) -> bytes:
    """The number of columns, then the values row by row, all as little-endian int64."""
    if counts.ndim != 2 or not counts.size or counts.dtype.kind != "i":
        raise LedgerError(f"Counts must be a table of integers, not {counts.dtype} of shape {counts.shape}.")
    return np.append(counts.shape[1], counts).astype("<i8").tobytes()
