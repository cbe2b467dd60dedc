"""Reserving privacy at approval, charging it before each release, and freeing what a study did not use.

Every change is one SQLite transaction, which reaches the disk before the call returns.
"""

import sqlite3
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from pathlib import Path

from clients.budget import database as tables
from clients.budget.accounts import NO_NOISE, Account, StudyStanding, study_epsilon
from clients.budget.totals import Total, Totals
from fedward_core.dp.filter import RenyiFilter
from fedward_core.dp.mechanism import Mechanism
from fedward_core.errors import BudgetError, RestoredError
from fedward_core.plan import Plan

USUAL_LIMIT = 24.0
USUAL_DELTA = 1e-5


@dataclass(frozen=True)
class Budget:
    """One `budget.sqlite`. `limit` is always the policy's `max_epsilon_total`, and `delta` its `max_delta`."""

    path: Path
    durable: bool = True
    """False in a simulation, where nothing leaves the machine: changes survive a kill, but wait for no disk."""
    approved: Callable[[], Sequence[Account]] = field(default=tuple, compare=False)
    """The accounts of the approved plans, for migrating a version 1 file."""

    def create(self) -> None:
        """Make the file, with nothing spent."""
        tables.create(self.path, durable=self.durable)

    def reserve(
        self, account: Account, *, limit: float | None, delta: float = USUAL_DELTA, dry_run: bool = False
    ) -> Totals:
        """Set aside all that a study may spend, or refuse. Return the totals with it.

        A study that is reserved already keeps its place; an amendment only updates its allowances.
        """
        with self._transaction() as database:
            _refuse_if_restored(database)
            accounts = tables.read_accounts(database)
            earlier = accounts.get(account.study)
            renyi = _filter_for(
                database, accounts, limit, delta, keep=bool(earlier) or not account.allowances
            )
            changed = [earlier.updated(account)] if earlier else _admit(account, accounts, renyi, limit)
            accounts |= {each.study: each for each in changed}
            if not dry_run:
                database.execute("UPDATE home SET renyi_order = ?, delta = ?", (renyi.order, renyi.delta))
                for each in changed:
                    tables.write_account(database, each)
            return Totals.of(list(accounts.values()), renyi, limit)

    def charge(
        self, plan: Plan, release: str, split: str, mechanism: Mechanism | None, *, limit: float | None
    ) -> None:
        """Pay for one release, once, out of the study's reservation. Anything that was not reserved is refused."""
        study, privacy = plan.study_id, plan.settings.privacy
        with self._transaction() as database:
            _refuse_if_restored(database)
            accounts = tables.read_accounts(database)
            if study not in accounts or accounts[study].standing != "open":
                why = f"is {accounts[study].standing}" if study in accounts else "has no reservation"
                raise BudgetError(f"The study {why} at this site, so it cannot release {release}.")
            account = accounts[study] = _record(database, accounts[study], release, split, mechanism)
            epsilon = study_epsilon(account.charged(), account.delta)
            if privacy.enabled and epsilon > privacy.epsilon:
                raise BudgetError(
                    f"{release} would bring the study to ε = {epsilon:.3f}, past the approved {privacy.epsilon:g}."
                )
            # The reservation fitted when it was made. This stops a study after the limit was lowered.
            renyi = _filter_for(database, accounts, limit, USUAL_DELTA, keep=True)
            total = Total.of(list(accounts.values()), Account.spent, renyi).epsilon
            if limit is not None and total > limit:
                raise BudgetError(
                    f"{release} would bring this site to ε = {total:.3f} over all studies, "
                    f"past policy.max_epsilon_total = {limit:g}."
                )

    def spend(self, account: Account, *, limit: float | None, delta: float) -> None:
        """Pay for releases outside any study, which `account` lists as used. Paying again adds to the cost."""
        with self._transaction() as database:
            _refuse_if_restored(database)
            accounts = tables.read_accounts(database)
            if account.study in accounts:
                account = replace(account, study=f"{account.study} {len(accounts)}")
            for changed in _admit(account, accounts, _filter_for(database, accounts, limit, delta), limit):
                tables.write_account(database, changed)

    def bind(self, study: str, release: str, digest: str) -> str:
        """Tie a charge to the first answer made under it, and return that answer's digest."""
        with self._transaction() as database:
            return database.execute(
                "UPDATE charges SET digest = coalesce(digest, ?) WHERE study = ? AND release = ? RETURNING digest",
                (digest, study, release),
            ).fetchone()[0]

    def answer_to(self, study: str, release: str) -> str | None:
        """The digest of the answer already given, if any."""
        with self._transaction() as database:
            query = "SELECT max(digest) FROM charges WHERE study = ? AND release = ?"
            return database.execute(query, (study, release)).fetchone()[0]

    def answered(self, study: str) -> set[str]:
        """The names of the study's releases that have an answer."""
        with self._transaction() as database:
            query = "SELECT release FROM charges WHERE study = ? AND digest IS NOT NULL"
            return {release for (release,) in database.execute(query, (study,))}

    def close(self, study: str, standing: StudyStanding) -> None:
        """End a study for good, and free what it did not spend. Only a withdrawal replaces an earlier ending."""
        with self._transaction() as database:
            account = tables.read_accounts(database).get(study) or Account(study, tables.UNKNOWN, 0, ())
            if standing != "open" and (account.standing == "open" or standing == "withdrawn"):
                tables.write_account(database, replace(account, standing=standing))

    def accounts(self) -> dict[str, Account]:
        """Every account, by study."""
        with self._transaction() as database:
            return tables.read_accounts(database)

    def charged_epsilon(self, study: str) -> float:
        """The ε of the study's recorded charges, which is what the site tells the ledger."""
        account = self.accounts().get(study)
        return study_epsilon(account.charged(), account.delta) if account else 0.0

    def spent(self) -> dict[str, tuple[float, float]]:
        """(ε, δ) of each study that has spent anything. One without patient privacy costs an infinite ε."""
        return {
            study: (study_epsilon(account.spent(), account.delta), account.delta)
            for study, account in self.accounts().items()
            if account.has_spent and account.is_study
        }

    def totals(self, *, limit: float | None, delta: float = USUAL_DELTA) -> Totals:
        """What is spent and reserved over all studies."""
        with self._transaction() as database:
            accounts = tables.read_accounts(database)
            return Totals.of(list(accounts.values()), _filter_for(database, accounts, limit, delta), limit)

    def charge_queries(self, study: str, asker: str, images: int, *, limit: int) -> None:
        """Count encrypted queries. That bounds the work done for one asker; it does not keep a model secret."""
        with self._transaction() as database:
            _refuse_if_restored(database)
            (total,) = database.execute(
                "INSERT INTO queries VALUES (?, ?, ?) "
                "ON CONFLICT DO UPDATE SET images = images + excluded.images RETURNING images",
                (study, asker, images),
            ).fetchone()
            if total > limit:
                raise BudgetError(
                    f"{asker} would reach {total} images, past ensemble.query_budget = {limit}."
                )

    # After a restore from a backup. `clients/recovery.py` has the steps.

    def require_not_restored(self) -> None:
        """Raise BudgetError while the home is held back."""
        with self._transaction() as database:
            _refuse_if_restored(database)

    def hold_back(self, reason: str) -> bool:
        """Refuse every release until `resume`, and count each open study as spent in full.

        Returns False if the home was held back already.
        """
        with self._transaction() as database:
            if not database.execute(
                "UPDATE home SET restored = ? WHERE restored IS NULL", (reason,)
            ).rowcount:
                return False
            for account in tables.read_accounts(database).values():
                if account.standing == "open":
                    tables.write_account(database, _in_full(account))
            return True

    def add_forgotten(self, account: Account) -> None:
        """Count a study that the budget has forgotten as spent in full, whatever the limit."""
        with self._transaction() as database:
            if account.study not in tables.read_accounts(database):
                tables.write_account(database, _in_full(account))

    def recall(self, study: str, release: str, split: str, mechanism: Mechanism | None, digest: str) -> None:
        """Record an answer that the ledger shows and the budget forgot, so that it is never given again."""
        with self._transaction() as database:
            _record(database, tables.read_accounts(database)[study], release, split, mechanism, recalled=True)
            query = "UPDATE charges SET digest = ? WHERE study = ? AND release = ?"
            database.execute(query, (digest, study, release))

    def resume(self) -> None:
        """End `hold_back`. What was counted as spent stays so."""
        with self._transaction() as database:
            database.execute("UPDATE home SET restored = NULL")

    def _transaction(self) -> AbstractContextManager[sqlite3.Connection]:
        return tables.transaction(self.path, durable=self.durable, approved=self.approved)


def _any_study_spent(accounts: dict[str, Account]) -> bool:
    return any(account.has_spent and account.is_study for account in accounts.values())


def _filter_for(
    database: sqlite3.Connection,
    accounts: dict[str, Account],
    limit: float | None,
    delta: float,
    *,
    keep: bool = False,
) -> RenyiFilter:
    """The filter follows the policy until the first study releases something. From then on it never changes."""
    order, fixed_delta = database.execute("SELECT renyi_order, delta FROM home").fetchone()
    if order is not None and (keep or _any_study_spent(accounts)):
        return RenyiFilter(order, fixed_delta)
    return RenyiFilter.for_limit(limit or USUAL_LIMIT, delta)


def _admit(
    new: Account, accounts: dict[str, Account], renyi: RenyiFilter, limit: float | None
) -> list[Account]:
    """The accounts to store if the new study fits."""
    total = Total.of([*accounts.values(), new], Account.committed, renyi)
    if limit is None or total.filtered <= limit or not new.allowances:
        return [new]
    # The filter is loose for one study: it would refuse ε = 8 under a limit of 8. Until a study has released
    # something, no plan can depend on a result, so the plain sum may decide instead.
    first = not _any_study_spent(accounts)
    if first and total.summed <= limit:
        reserving = [account for account in accounts.values() if account.standing == "open"]
        return [replace(account, outside_filter=True) for account in (*reserving, new)]
    raise BudgetError(
        f"With what is spent and reserved, this would bring the site to ε = "
        f"{total.epsilon if first else total.filtered:.3g} over all studies, past policy.max_epsilon_total = "
        f"{limit:g}. Ask for a smaller ε, or free a study that will not finish with `fedward site withdraw`."
    )


def _record(
    database: sqlite3.Connection,
    account: Account,
    release: str,
    split: str,
    mechanism: Mechanism | None,
    *,
    recalled: bool = False,
) -> Account:
    """Store a charge, unless it is there already, and return the account with it."""
    paid = mechanism or NO_NOISE
    key = (split, paid.noise_multiplier, paid.sample_rate)
    query = "SELECT split, noise_multiplier, sample_rate, steps FROM charges WHERE study = ? AND release = ?"
    earlier = database.execute(query, (account.study, release)).fetchone()
    if earlier == (*key, paid.steps) or (earlier and recalled):
        return account
    allowance = next((each for each in account.allowances if each.key == key), None)
    if earlier or allowance is None or allowance.used + paid.steps > allowance.steps:
        raise BudgetError(
            f"{release} is not among the releases that were reserved when the site approved the study."
        )
    database.execute(
        "INSERT INTO charges VALUES (?, ?, ?, ?, ?, ?, NULL, ?, ?)",
        (account.study, release, *key, paid.steps, account.unit, allowance.against),
    )
    forgotten = max(0, allowance.forgotten - paid.steps) if recalled else allowance.forgotten
    charged = replace(allowance, used=allowance.used + paid.steps, forgotten=forgotten)
    account = replace(
        account, allowances=tuple(charged if each is allowance else each for each in account.allowances)
    )
    tables.write_account(database, account)
    return account


def _in_full(account: Account) -> Account:
    allowances = (
        replace(each, forgotten=each.forgotten + each.steps - each.used) for each in account.allowances
    )
    return replace(account, allowances=tuple(allowances))


def _refuse_if_restored(database: sqlite3.Connection) -> None:
    (reason,) = database.execute("SELECT restored FROM home").fetchone()
    if reason:
        raise RestoredError(
            f"This home is older than what the site has done: {reason} "
            "It releases nothing until its operator has run `fedward site recover`."
        )
