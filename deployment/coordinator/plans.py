"""Issuing and amending plans at the coordinator, and where each study stands."""

from collections.abc import Sequence
from pathlib import Path

from clients.home import Home
from deployment.coordinator.home import CoordinatorHome
from fedward_core import state
from fedward_core.errors import PlanError, StudyError
from fedward_core.events import EventLog
from fedward_core.files import write_atomically
from fedward_core.flower.isolation import absolute
from fedward_core.folders import RunFolder
from fedward_core.plan import DealerParty, Member, Plan

REHEARSAL_IMAGES = 200
_SIMULATION_ONLY = ("data", "partition", "out", "continue_from")
_GO_AHEAD = "go-ahead"


def issue(
    home: CoordinatorHome,
    study: str,
    overrides: Sequence[str],
    sites: Sequence[str],
    *,
    rehearsal: bool,
    dealer: DealerParty | None = None,
) -> Plan:
    """A plan for `sites`, or for every admitted site. It is refused now if it cannot be carried out."""
    from fedward_core.feasibility import check_plan
    from fedward_core.models.pinning import copy_weights, pin_models
    from fl_app.config import settings_from

    if (run := RunFolder(home.run_folder(study))).exists():
        raise StudyError(
            f'"{study}" is issued already, and a plan is never overwritten. Choose another name.'
        )
    for word in overrides:
        if word.partition("=")[0].partition(".")[0] in _SIMULATION_ONLY:
            raise PlanError(
                f"{word} is for simulations: each site names its own data in site.yaml. Remove it."
            )
    given = settings_from([f"name={study}", *overrides])
    members = [home.card(site).party for site in sites or home.cards]
    if not any(member.trains for member in members):
        raise PlanError("The study has no site that trains. See `fedward coordinator admit`.")
    settings = given.study()
    if dealer and settings.kind != "ensemble":
        raise PlanError("Only an ensemble has a dealer. Remove --dealer.")
    if rehearsal:
        settings = given.study(ledger=settings.ledger.model_copy(update={"reward_pool": 0}))
        members = [_for_rehearsal(member, settings.ledger.min_size) for member in members]
    plan = Plan.issue(settings, home.identity, members, rehearsal=rehearsal, dealer=dealer)
    weights = Home(home.folder)  # They are kept as at a site.
    for file in given.weights_file:
        weights.add_weights(Path(absolute(file)))
    plan = pin_models(plan, weights.weights)
    copy_weights(plan, weights.weights)
    check_plan(plan, weights.weights)
    plan.save(run.plan_file)
    return plan


def amend(home: CoordinatorHome, study: str, sites: Sequence[str]) -> Plan:
    """Add admitted sites. The study waits until its members have approved the new plan."""
    folder = RunFolder(run := home.issued(study))
    if wish_for(run) == "cancel":
        raise StudyError(f'"{study}" was cancelled for good. Issue a new plan.')
    plan = folder.plan()
    added = [home.card(site).party for site in sites]
    if plan.rehearsal:
        added = [_for_rehearsal(member, plan.settings.ledger.min_size) for member in added]
    amended = plan.amended(added)
    amended.save(folder.plan_file)
    if ending_of(run):
        state.resume(run)
    EventLog(run).note(f"The plan was amended to add {', '.join(sites)}.")
    return amended


def pause(home: CoordinatorHome, study: str) -> str:
    """Stop a study where it stands. This and the next three return what to tell the operator."""
    state.request(home.issued(study), "pause")
    home.log("pause", name=study)
    return f'"{study}" is paused. It keeps its rounds and its reservations until it is resumed.'


def resume(home: CoordinatorHome, study: str) -> str:
    """Let a paused or failed study go on."""
    if ending_of(run := home.issued(study)) == "completed":
        raise StudyError(f'"{study}" has completed, so there is nothing to resume.')
    state.resume(run)
    home.log("resume", name=study)
    return f'"{study}" goes on from its last round.'


def cancel(home: CoordinatorHome, study: str) -> str:
    """End a study for good."""
    state.request(home.issued(study), "cancel")
    home.log("cancel", name=study)
    return f'"{study}" is cancelled. Each site frees its unspent reservation when it hears of it.'


def proceed(home: CoordinatorHome, study: str) -> str:
    """Have the study conducted with whoever is there, even if it failed or lacks some approvals."""
    resume(home, study)
    run = home.issued(study)
    write_atomically(run / _GO_AHEAD, RunFolder(run).plan().digest)
    EventLog(run).note("The operator told the study to proceed.")
    return f'"{study}" goes on with the sites that have approved it. The others can join later.'


def may_proceed(run: Path, plan: Plan) -> bool:
    """Whether the operator told this very plan to proceed. An amendment takes that back."""
    return (run / _GO_AHEAD).exists() and (run / _GO_AHEAD).read_text() == plan.digest


def wish_for(run: Path) -> state.Wish | None:
    """What the operator has asked for, and not taken back."""
    request = state.OperatorRequest.load(run)
    return request.wish if request else None


def ending_of(run: Path) -> state.Status | None:
    """None while there is more to do."""
    found = state.StudyState.load(run)
    return found.status if found.has_ended else None


def _for_rehearsal(member: Member, min_size: int) -> Member:
    return member.model_copy(update={"size": max(REHEARSAL_IMAGES, min_size), "held_out": 0})
