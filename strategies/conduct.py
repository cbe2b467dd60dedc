"""Running a whole study from its folder, and writing down how it ended."""

import time
from pathlib import Path

from flwr.serverapp import Grid

from contracts import evidence
from contracts.signed_summary import save_signed
from fedward_core.errors import FedwardError
from fedward_core.events import Event, EventLog
from fedward_core.plan import JOINT_GROUP
from fedward_core.summary import BALANCED, FEDERATED, Ensemble, Figures, Privacy, Released, Summary
from strategies.base import StudyStrategy
from strategies.encrypted import strategy_for_group
from strategies.ensemble import HierarchicalEnsemble
from strategies.study import Study


def strategy_for(study: Study) -> StudyStrategy:
    joint = study.plan.settings.kind == "joint"
    return strategy_for_group(study, JOINT_GROUP) if joint else HierarchicalEnsemble(study)


def conduct(grid: Grid, folder: Path, log: EventLog) -> None:
    """Run the study to its end. Whichever way it ends, the log's last event says so."""
    started, study = time.monotonic(), None
    try:
        study = Study.open(folder, log)
        strategy_for(study).start(grid)
        study.ledger.close()
        record(study, time.monotonic() - started)
    except Exception as error:
        cause = str(error) if isinstance(error, FedwardError) else f"{type(error).__name__}: {error}"
        try:
            if study is not None:
                record(study, time.monotonic() - started, cause)
        finally:
            log.add(Event(kind="failed", text=cause))
        raise
    log.add(Event(kind="completed"))


def record(study: Study, seconds: float, error: str | None = None) -> None:
    """Write the evidence and the summary, from the ledger and the sites' noised metrics."""
    plan, ledger = study.plan, study.ledger
    released, weights = Released.load(study.folder), ledger.final_weights()

    def figures(scored: str) -> Figures | None:
        scores = released.scores(plan, scored)
        return scores and Figures.of(scores, plan.settings.classes)

    last_final = [
        max((version.round for version in ledger.versions(group) if version.final), default=0)
        for group in plan.training_groups
    ]
    evidence.export(study.folder, ledger)
    summary = Summary(
        status="failed" if error else "completed",
        error=error,
        study=plan.study_id,
        rounds_completed=min(last_final, default=0),
        models={group: model for group in plan.groups if (model := ledger.published_model(group))},
        test=figures(FEDERATED),
        test_balanced_rule=figures(BALANCED),
        privacy=Privacy.of(plan, max(ledger.epsilons().values(), default=0.0)),
        ensemble=Ensemble(weights=dict(zip(plan.groups, weights.weights, strict=True))) if weights else None,
        generated_data=plan.rehearsal,
        seconds=seconds,
        ledger_seconds=ledger.seconds,
    )
    save_signed(summary, study.folder, ledger.signer)
