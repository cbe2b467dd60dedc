"""What surrounds every strategy: the study's state, the closing of its ledger, its evidence and its summary."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from contracts import evidence
from contracts.signed_summary import save_signed
from fedward_core.errors import FedwardError
from fedward_core.events import Event, EventLog
from fedward_core.released import Released
from fedward_core.state import StudyState
from fedward_core.summary import BALANCED, FEDERATED, Ensemble, Privacy, Summary
from strategies.study import Interrupted, Study

_CANCELLED = "The study was cancelled."


@contextmanager
def conducted(study: Study) -> Iterator[None]:
    """Whichever way the block ends, the study's state and the log's last event say so."""
    started = time.monotonic()
    try:
        try:
            yield
        except Interrupted as interruption:
            _stop(study, interruption, time.monotonic() - started)
            return
        study.ledger.close()
        _record(study, time.monotonic() - started)
    except Exception as error:
        try:
            _record(study, time.monotonic() - started, _cause(error))
        finally:
            study.enter("failed", _cause(error))
            study.log.add(Event(kind="failed", text=_cause(error)))
        raise
    study.enter("completed")
    study.log.add(Event(kind="completed"))


def fail_to_start(folder: Path, log: EventLog, error: Exception) -> None:
    """Record that the study could not even be opened."""
    StudyState(status="failed", reason=_cause(error), round=StudyState.load(folder).round).save(folder)
    log.add(Event(kind="failed", text=_cause(error)))


def _stop(study: Study, interruption: Interrupted, seconds: float) -> None:
    if interruption.cause == "cancelled":
        study.ledger.close()  # Sites see this, and free what they had reserved.
        _record(study, seconds, text := _CANCELLED)
        study.enter("cancelled")
    elif interruption.cause == "paused":
        text = "The study is paused."
        study.enter("paused")
    else:
        study.enter("waiting", text := "The plan was amended, and its members have to approve it.")
    study.log.add(Event(kind=interruption.cause, text=text))


def _cause(error: Exception) -> str:
    return str(error) if isinstance(error, FedwardError) else f"{type(error).__name__}: {error}"


def _record(study: Study, seconds: float, error: str | None = None) -> None:
    """Write the evidence and the summary, from the ledger and the sites' noised metrics."""
    plan, ledger = study.plan, study.ledger
    released, weights = Released.load(study.files.path), ledger.final_weights()
    last_final = [
        max((version.round for version in ledger.versions(group) if version.final), default=0)
        for group in plan.training_groups
    ]
    evidence.export(study.files.path, ledger)
    summary = Summary(
        status="failed" if error else "completed",
        error=error,
        study=plan.study_id,
        rounds_completed=min(last_final, default=0),
        models={group: model for group in plan.groups if (model := ledger.published_model(group))},
        test=released.figures(plan, FEDERATED),
        test_balanced_rule=released.figures(plan, BALANCED),
        privacy=Privacy.of(plan, max(ledger.epsilons().values(), default=0.0)),
        ensemble=Ensemble(weights=dict(zip(plan.groups, weights.weights, strict=True))) if weights else None,
        generated_data=plan.rehearsal,
        seconds=seconds,
        ledger_seconds=ledger.seconds,
    )
    save_signed(summary, study.files.path, ledger.signer)
