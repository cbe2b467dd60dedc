"""How long the coordinator keeps trying. Sites repeat their saved answers, so a retry costs no ε."""

import itertools
import time
from collections.abc import Callable, Iterator

from fedward_core import errors
from fedward_core.events import Event
from strategies.exchange import Exchange

ATTEMPTS = 3
"""How often a step is tried before the study stops, unless waiting can help."""
LONGEST_PAUSE = 30.0

_LASTING = {
    error.code
    for error in (
        errors.BadSumError,
        errors.BudgetError,
        errors.IntegrityError,
        errors.ModelError,
        errors.PlanError,
        errors.RangeError,
        errors.StaleError,
    )
}
"""Refusals that a site would give again, however long the coordinator waited."""


def attempts(exchange: Exchange, lacking: Callable[[], str]) -> Iterator[int]:
    """Count attempts at a step until the caller leaves the loop. `lacking` says what the last one lacked.

    Real sites that are away, or have a fault that their operator can mend, are waited for without limit.
    Otherwise this raises StudyError after three attempts.
    """
    study, hopeless = exchange.study, 0
    for attempt in itertools.count():
        study.obey_operator()
        exchange.failures.clear()
        yield attempt
        reason = lacking() + exchange.explain()
        can_wait = not study.wiring.is_simulation and not set(exchange.failures.values()) <= _LASTING
        if can_wait:
            wait(exchange, reason, min(2.0 ** min(attempt, 10), LONGEST_PAUSE))
        elif (hopeless := hopeless + 1) >= ATTEMPTS:
            raise errors.StudyError(reason)


def wait(exchange: Exchange, reason: str, seconds: float) -> None:
    """Say what the study is waiting for, and pause for `seconds` or until a site comes online."""
    study, grid = exchange.study, exchange.grid
    if (study.state.status, study.state.reason) != ("waiting", reason):
        study.enter("waiting", reason)
        study.log.add(Event(kind="waiting", text=reason))
    online, until = set(grid.get_node_ids()), time.monotonic() + seconds
    while time.monotonic() < until and set(grid.get_node_ids()) <= online:
        study.obey_operator()
        time.sleep(0.2)
