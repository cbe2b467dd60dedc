"""`budget.sqlite`: its tables, its transactions, and the migration from version 1."""

import errno
import os
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import astuple, replace
from pathlib import Path

from clients.budget.accounts import Account, Allowance
from fedward_core.errors import BudgetError

VERSION = 2
UNKNOWN = "unknown"

_TABLES = (
    # One row. The filter is empty until the first reservation; `restored` says why the home is held back.
    "CREATE TABLE home (renyi_order REAL, delta REAL, restored TEXT)",
    "INSERT INTO home VALUES (NULL, NULL, NULL)",
    """CREATE TABLE studies (
        study TEXT PRIMARY KEY, unit TEXT NOT NULL, delta REAL NOT NULL,
        standing TEXT NOT NULL, outside_filter INTEGER NOT NULL
    )""",
    """CREATE TABLE allowances (
        study TEXT, split TEXT, noise_multiplier REAL, sample_rate REAL, steps INTEGER NOT NULL,
        against TEXT NOT NULL, noise_if_all_collude REAL NOT NULL, used INTEGER NOT NULL, forgotten INTEGER NOT NULL,
        PRIMARY KEY (study, split, noise_multiplier, sample_rate)
    )""",
    """CREATE TABLE charges (
        study TEXT, release TEXT, split TEXT NOT NULL,
        noise_multiplier REAL NOT NULL, sample_rate REAL NOT NULL, steps INTEGER NOT NULL,
        digest TEXT, unit TEXT NOT NULL, against TEXT NOT NULL, PRIMARY KEY (study, release)
    )""",
    """CREATE TABLE IF NOT EXISTS queries (
        study TEXT, asker TEXT, images INTEGER NOT NULL, PRIMARY KEY (study, asker)
    )""",
    f"PRAGMA user_version = {VERSION}",
)


def create(path: Path, *, durable: bool) -> None:
    """Make an empty budget that only its owner can read."""
    path.touch(mode=0o600, exist_ok=False)
    with _locked(path, durable) as database:
        for statement in _TABLES:
            database.execute(statement)


@contextmanager
def transaction(
    path: Path, *, durable: bool, approved: Callable[[], Sequence[Account]]
) -> Iterator[sqlite3.Connection]:
    """An error inside rolls everything back. A lost or damaged file is never taken for an unspent budget.

    `approved` is called only for a version 1 file, which has no record of what was approved.
    """
    if not path.is_file():
        raise BudgetError(
            f"{path} is missing, so what was spent is unknown. "
            "Restore it from a backup, then run `fedward site recover`."
        )
    try:
        with _locked(path, durable) as database:
            (version,) = database.execute("PRAGMA user_version").fetchone()
            if version == 1:
                _migrate(database, approved())
            elif version != VERSION:
                raise sqlite3.DatabaseError(
                    f"its version is {version}, and this release reads 1 and {VERSION}"
                )
            yield database
    except sqlite3.OperationalError as error:
        if error.sqlite_errorcode == sqlite3.SQLITE_FULL:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(path)) from None
        raise BudgetError(f"{path} cannot be used ({error}). Check the disk and the file's owner.") from None
    except sqlite3.DatabaseError as error:
        raise BudgetError(
            f"{path} cannot be read ({error}). Restore it from a backup, then run `fedward site recover`."
        ) from None


def read_accounts(database: sqlite3.Connection) -> dict[str, Account]:
    """Every account, by study."""
    allowances: dict[str, list[Allowance]] = {}
    for study, *values in database.execute("SELECT * FROM allowances ORDER BY 1, 2, 3, 4"):
        allowances.setdefault(study, []).append(Allowance(*values))
    return {
        study: Account(study, unit, delta, tuple(allowances.get(study, ())), standing, bool(outside))
        for study, unit, delta, standing, outside in database.execute("SELECT * FROM studies")
    }


def write_account(database: sqlite3.Connection, account: Account) -> None:
    """Store `account` in place of the study's earlier one."""
    study = account.study
    database.execute(
        "REPLACE INTO studies VALUES (?, ?, ?, ?, ?)",
        (study, account.unit, account.delta, account.standing, account.outside_filter),
    )
    database.executemany(
        "REPLACE INTO allowances VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
        [(study, *astuple(allowance)) for allowance in account.allowances],
    )


@contextmanager
def _locked(path: Path, durable: bool) -> Iterator[sqlite3.Connection]:
    with closing(sqlite3.connect(path, timeout=60)) as database, database:
        database.execute(f"PRAGMA synchronous = {'EXTRA' if durable else 'OFF'}")
        database.execute("BEGIN IMMEDIATE")
        yield database


def _migrate(database: sqlite3.Connection, approved: Sequence[Account]) -> None:
    """Rebuild each account from its recorded charges. The ε that version 1 stored beside them is not read."""
    deltas = dict(database.execute("SELECT study, delta FROM studies").fetchall())
    database.execute("DROP TABLE studies")
    database.execute("ALTER TABLE charges RENAME TO old_charges")
    for statement in _TABLES:
        database.execute(statement)

    plans = {account.study: account for account in approved}
    for study in deltas | plans:
        # If a study's folder is gone, nothing shows who added its noise, so none is counted under collusion.
        planned = plans.get(study) or Account(study, UNKNOWN, deltas[study], (), "finished")
        like = {allowance.split: allowance for allowance in planned.allowances}
        charged = []
        for split, noise, rate, steps in database.execute(
            "SELECT split, noise_multiplier, sample_rate, sum(steps) FROM old_charges WHERE study = ? GROUP BY 1, 2, 3",
            (study,),
        ).fetchall():
            against = like[split].against if split in like else f"{UNKNOWN} parties"
            left = noise if split in like and like[split].noise_if_all_collude else 0
            charged.append(Allowance(split, noise, rate, steps, against, left, used=steps))
        for split, against in {allowance.split: allowance.against for allowance in charged}.items():
            database.execute(
                "INSERT INTO charges SELECT *, ?, ? FROM old_charges WHERE study = ? AND split = ?",
                (planned.unit, against, study, split),
            )
        account = replace(planned, allowances=tuple(charged)).updated(planned)
        # The test metrics are the last release of a study.
        last = "SELECT 1 FROM charges WHERE study = ? AND split = 'test' AND digest IS NOT NULL"
        if account.standing == "open" and database.execute(last, (study,)).fetchone():
            account = replace(account, standing="finished")
        write_account(database, account)
    database.execute("DROP TABLE old_charges")
