"""Figures for Prometheus. Each role chooses its own, and none depends on a patient's data."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field

from prometheus_client import CollectorRegistry, start_http_server
from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from deployment.link.cards import Endpoint
from fedward_core.errors import StudyError


@dataclass(frozen=True)
class Gauge:
    """One figure. Its name gets the prefix `fedward_`."""

    name: str
    meaning: str
    value: float
    labels: Mapping[str, str] = field(default_factory=dict)


def study_gauges(name: str, study: str, state: str, completed: int, rounds: int) -> Iterator[Gauge]:
    """What both roles say of a study. `study` is its id."""
    labels = {"study": name, "id": study[:12]}
    yield Gauge("study_state", "1 for the state that the study is in.", 1, labels | {"state": state})
    yield Gauge("study_round", "The last round that was completed.", completed, labels)
    yield Gauge("study_rounds", "The rounds in the plan.", rounds, labels)


class _Gauges(Collector):
    def __init__(self, read: Callable[[], Iterable[Gauge]]) -> None:
        self._read = read

    def collect(self) -> Iterable[Metric]:
        families: dict[str, Metric] = {}
        for gauge in self._read():
            family = families.setdefault(gauge.name, Metric(f"fedward_{gauge.name}", gauge.meaning, "gauge"))
            family.add_sample(family.name, dict(gauge.labels), gauge.value)
        return families.values()


@contextmanager
def serving(at: Endpoint | None, read: Callable[[], Iterable[Gauge]]) -> Iterator[None]:
    """Answer Prometheus at `at`, if it is given, with what `read` returns at that moment."""
    if at is None:
        yield
        return
    registry = CollectorRegistry()
    registry.register(_Gauges(read))
    try:
        server, _ = start_http_server(at.port, at.host, registry)
    except OSError as error:
        raise StudyError(
            f"The metrics cannot be served on {at} ({error.strerror}). Check --metrics."
        ) from None
    with server:
        try:
            yield
        finally:
            server.shutdown()
