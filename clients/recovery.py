"""Noticing that a home is an old backup, and the way back.

The ledger shows what this site has signed. If that is more than the budget remembers, the home is held back: it
counts every open study as spent in full, discards its mask secrets, and releases nothing. The ledger is only a lower
bound, since the coordinator can show a shortened chain. So it takes the operator's word, from records outside the
coordinator, to go on.
"""

from collections.abc import Mapping, Sequence

from clients.budget.accounts import COUNTS, Account, StudyStanding, round_release
from clients.home import Home
from contracts.own_records import OwnRecords
from contracts.terms import chains_of
from fedward_core.dp.schedule import Schedule
from fedward_core.errors import BudgetError, PlanError
from fedward_core.plan import Plan

Signed = Mapping[str, OwnRecords]
"""What the site has signed on a chain, by the name of each contract's study."""

_LOST_ANSWER = "0" * 64
"""Stands for an answer whose bytes the home no longer has."""


def notice_restore(home: Home, signed: Signed) -> None:
    """Hold the home back if the site has done more than its budget remembers. Raises BudgetError while it is held."""
    if reason := _forgotten(home, signed):
        hold_back(home, reason)
    home.budget.require_not_restored()


def hold_back(home: Home, reason: str) -> None:
    """Stop all releases until `recover`. A mask secret that is used twice would reveal a difference of updates."""
    if home.budget.hold_back(reason):
        home.log("restored", reason=reason)
    accounts = home.budget.accounts()
    for study in home.studies():
        home.files_of(study).mask_key.unlink(missing_ok=True)
        if study not in accounts and not home.is_rehearsal(study):
            home.budget.add_forgotten(home.account_of(home.approved_plan(study)))


def open_questions(home: Home, signed: Signed, later: Sequence[Plan]) -> tuple[list[str], list[str]]:
    """The studies on the ledger whose plan is missing, and those whose standing the operator must give."""
    accounts, plans = home.budget.accounts(), _plans_by_contract(home, later)
    missing = [key for key in signed if key not in plans and key not in accounts]
    left = {plans[key].study_id for key, records in signed.items() if records.withdrawn and key in plans}
    studies = {plan.study_id for plan in plans.values() if not plan.rehearsal} | accounts.keys()
    undecided = [
        each for each in sorted(studies - left) if each not in accounts or accounts[each].standing == "open"
    ]
    return missing, undecided


def recover(
    home: Home,
    signed: Signed,
    *,
    later: Sequence[Plan],
    standings: Mapping[str, StudyStanding],
    confirmed_by: str,
) -> None:
    """Let the site release again. `later` are the plans approved since the backup, and `standings` is by study id."""
    for plan in later:
        if home.identity.address not in {member.address for member in plan.members}:
            raise PlanError(f'This site is not a member of "{plan.settings.name}". Leave that plan out.')
    missing, undecided = open_questions(home, signed, later)
    if missing or set(undecided) - standings.keys():
        raise BudgetError(
            "Not every study is accounted for. Run `fedward site recover` without --confirmed-by."
        )

    hold_back(home, "its operator said so.")
    budget, plans = home.budget, _plans_by_contract(home, later)
    for plan in later:
        member = plan.member(home.settings.name)
        # A rehearsal's empty account only shows that its records on the ledger are explained.
        account = Account.for_plan(plan, member, member.unit or "image")
        budget.add_forgotten(
            Account(plan.study_id, "patient", 0, (), "finished") if plan.rehearsal else account
        )
        for terms in chains_of(plan):
            if terms.hospital:
                budget.close(terms.study.hex(), "finished")
    for key, records in signed.items():
        if key in plans and not plans[key].rehearsal:
            _recall(home, plans[key], records)
    for study, standing in standings.items():
        budget.close(study, standing)
    budget.resume()
    home.log(
        "recovered", confirmed_by=confirmed_by, later=[plan.study_id for plan in later], standings=standings
    )


def _plans_by_contract(home: Home, later: Sequence[Plan] = ()) -> dict[str, Plan]:
    plans = [*map(home.approved_plan, home.studies()), *later]
    return {terms.study.hex(): plan for plan in plans for terms in chains_of(plan)}


def _forgotten(home: Home, signed: Signed) -> str | None:
    """What shows that the budget is behind, if anything does."""
    budget, plans = home.budget, _plans_by_contract(home)
    accounts = budget.accounts()
    for approved in plans.values():
        if not approved.rehearsal and approved.study_id not in accounts:
            return f'it approved "{approved.settings.name}", which its budget does not know.'
    for key, records in signed.items():
        plan = plans.get(key)
        if plan is None and key not in accounts:
            return f"the ledger shows it in study {key[:12]}, which it does not know."
        if plan is None or plan.rehearsal:
            continue
        study, name = plan.study_id, plan.settings.name
        releases = {round_release(round_) for round_ in records.updates} | (
            {COUNTS} if records.counts_posted else set()
        )
        if lost := releases - budget.answered(study):
            return f'the ledger shows {len(lost):,} of its releases in "{name}" that its budget lacks.'
        if records.withdrawn and accounts[study].standing != "withdrawn":
            return f'the ledger shows that it withdrew from "{name}".'
        # The ledger rounds up, and another release of the accountant may differ in the last digits.
        if records.epsilon > 1.001 * budget.spent().get(study, (0.0, 0.0))[0] + 1e-5:
            return f'the ledger shows that it spent ε = {records.epsilon:.3g} in "{name}", more than its budget has.'
    return None


def _recall(home: Home, plan: Plan, records: OwnRecords) -> None:
    budget, study, schedule = home.budget, plan.study_id, Schedule(plan)
    member, answered = plan.member(home.settings.name), budget.answered(study)
    for round_, digest in records.updates.items():
        if round_release(round_) not in answered:
            budget.recall(study, round_release(round_), "train", schedule.for_round(member, round_), digest)
    if records.counts_posted and COUNTS not in answered:
        budget.recall(study, COUNTS, "val", schedule.single_release(clip=1), _LOST_ANSWER)
    if records.withdrawn:
        budget.close(study, "withdrawn")
