"""What only a simulation's operator can add to the summary, as they hold every site's data and log."""

import json
from pathlib import Path

from clients.results import Scored
from contracts.history import History
from contracts.signed_summary import save_signed
from fedward_core.data.catalogue import Catalogue
from fedward_core.errors import FedwardError
from fedward_core.files import whole_lines
from fedward_core.folders import SimulationFolder, StudyFolder
from fedward_core.identity import Identity
from fedward_core.scores.exact import Answered
from fedward_core.state import StudyState
from fedward_core.summary import ADAPTED, ALONE, BALANCED, FEDERATED, Figures, Privacy, Summary
from sim.homes import homes_of


def complete_summary(run: Path) -> Summary:
    """Replace the noised test metrics by exact ones, and an error's code by its cause."""
    summary, plan = Summary.load(run), SimulationFolder(run).plan()
    homes = list(homes_of(run, plan).values())
    folders = [home.study_folder(plan.study_id) for home in homes]
    logs = [[json.loads(line) for line in whole_lines(home.folder / "log.jsonl")] for home in homes]
    catalogue = Catalogue.load(StudyFolder(folders[0]).catalogue_file)
    changes: dict[str, object] = {
        "generated_data": catalogue.generated,
        "privacy": summary.privacy.model_copy(update={"unit_source": catalogue.unit_source or None}),
        "ledger_seconds": summary.ledger_seconds
        + sum(line.get("ledger_seconds", 0) for log in logs for line in log),
    }
    scored = [results for results in map(Scored.load, folders) if results]
    if len(scored) == len(folders) and len((pooled := Scored.pooled(scored)).labels):
        keys = {
            FEDERATED: "test",
            BALANCED: "test_balanced_rule",
            ADAPTED: "test_adapted",
            ALONE: "test_alone",
        }
        for name in keys.keys() & pooled.probabilities.keys():
            answered = Answered.of(plan.task, pooled.probabilities[name], pooled.labels, pooled.patients)
            changes[keys[name]] = Figures.of(answered.scores, plan.settings.classes)
        if plan.settings.report.baseline and len(plan.hospitals) > 1:
            from sim.elsewhere import score_elsewhere  # It needs PyTorch.

            score_elsewhere(run, scored)
    elif summary.error is None and len(scored) < len(folders) and not plan.settings.survey:
        changes |= {"status": "failed", "error": "Not every site scored the finished model."}
    if error := changes.get("error", summary.error):
        causes = {
            line["reason"]: member.name
            for member, log in zip(plan.members, logs, strict=True)
            for line in [line for line in log if line["event"] == "refused"][:1]
        }
        changes["error"] = "\n".join(
            [str(error), *(f"{site}: {cause}" for cause, site in list(causes.items())[:5])]
        )
    summary = summary.model_copy(update=changes)
    save_signed(summary, run, Identity.load(SimulationFolder(run).coordinator_identity))
    return Summary.load(run)


def record_interruption(run: Path, cause: str) -> None:
    """Write the summary that a coordinator stopped from outside could not."""
    plan = SimulationFolder(run).plan()
    budgets = (home.budget.spent() for home in homes_of(run, plan).values())
    spent = max(budget.get(plan.study_id, (0.0, 0.0))[0] for budget in budgets)
    try:
        history = History.load(run)
        rounds = min(final.round if (final := history.latest_final(group)) else 0 for group in plan.groups)
    except FedwardError, OSError:
        rounds = 0  # It stopped before the contracts were deployed.
    privacy = Privacy.of(plan, spent)
    summary = Summary(
        status="failed", error=cause, study=plan.study_id, rounds_completed=rounds, privacy=privacy
    )
    save_signed(summary, run, Identity.load(SimulationFolder(run).coordinator_identity))
    if not StudyState.load(run).has_ended:
        StudyState(status="failed", reason=cause, round=rounds or None).save(run)
