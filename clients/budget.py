"""The site's durable budgets: privacy spent by study, and encrypted queries answered.

Every change is one SQLite transaction that reaches the disk before the call returns.
"""

import math
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from fedward_core.dp.accounting import epsilon_of
from fedward_core.dp.mechanism import Mechanism
from fedward_core.errors import BudgetError
from fedward_core.plan import Plan

_TABLES = """
PRAGMA user_version = 1;
CREATE TABLE studies (study TEXT PRIMARY KEY, epsilon REAL NOT NULL, delta REAL NOT NULL);
CREATE TABLE charges (
    study TEXT, release TEXT, split TEXT NOT NULL,
    noise_multiplier REAL NOT NULL, sample_rate REAL NOT NULL, steps INTEGER NOT NULL,
    digest TEXT, PRIMARY KEY (study, release)
);
CREATE TABLE queries (study TEXT, asker TEXT, images INTEGER NOT NULL, PRIMARY KEY (study, asker));
"""


@dataclass(frozen=True)
class Budget:
    path: Path

    def create(self) -> None:
        self.path.touch(mode=0o600, exist_ok=False)
        with closing(sqlite3.connect(self.path)) as database:
            database.executescript(_TABLES)

    def charge(
        self, plan: Plan, release: str, split: str, mechanism: Mechanism | None, *, limit: float | None
    ) -> None:
        """Pay for one release, once, or refuse. `limit` bounds the sum of ε over all studies."""
        study, privacy = plan.study_id, plan.settings.privacy
        paid = mechanism or Mechanism(clip=math.inf, noise_multiplier=0)
        with self._transaction() as database:
            database.execute(
                "INSERT OR IGNORE INTO charges VALUES (?, ?, ?, ?, ?, ?, NULL)",
                (study, release, split, paid.noise_multiplier, paid.sample_rate, paid.steps),
            )
            epsilon = _study_epsilon(database, study, privacy.delta)
            if privacy.enabled and epsilon > privacy.epsilon:
                raise BudgetError(
                    f"{release} would bring the study to ε = {epsilon:.3f}, past the approved {privacy.epsilon:g}."
                )
            database.execute("REPLACE INTO studies VALUES (?, ?, ?)", (study, epsilon, privacy.delta))
            (total,) = database.execute("SELECT total(epsilon) FROM studies").fetchone()
            if limit is not None and total > limit:
                raise BudgetError(
                    f"{release} would bring this site to ε = {total:.3f} over all studies, "
                    f"past policy.max_epsilon_total = {limit:g}."
                )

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

    def spent(self) -> dict[str, tuple[float, float]]:
        """(ε, δ) by study. A study without patient privacy costs an infinite ε."""
        with self._transaction() as database:
            return {study: (eps, delta) for study, eps, delta in database.execute("SELECT * FROM studies")}

    def charge_queries(self, study: str, asker: str, images: int, *, limit: int) -> None:
        with self._transaction() as database:
            (total,) = database.execute(
                "INSERT INTO queries VALUES (?, ?, ?) "
                "ON CONFLICT DO UPDATE SET images = images + excluded.images RETURNING images",
                (study, asker, images),
            ).fetchone()
            if total > limit:
                raise BudgetError(
                    f"{asker} would reach {total} images, past ensemble.query_budget = {limit}."
                )

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        """An error inside rolls everything back. A lost file is never taken for an unspent budget."""
        if not self.path.is_file():
            raise BudgetError(
                f"{self.path} is missing, so what was spent is unknown. Restore it from a backup."
            )
        with closing(sqlite3.connect(self.path, timeout=60)) as database, database:
            database.execute("PRAGMA synchronous = EXTRA")
            database.execute("BEGIN IMMEDIATE")
            yield database


def _study_epsilon(database: sqlite3.Connection, study: str, delta: float) -> float:
    """No patient is in two splits, so a study costs what its dearest split does."""
    by_split: dict[str, list[Mechanism]] = {}
    for split, noise_multiplier, sample_rate, steps in database.execute(
        "SELECT split, noise_multiplier, sample_rate, sum(steps) FROM charges WHERE study = ? GROUP BY 1, 2, 3",
        (study,),
    ):
        by_split.setdefault(split, []).append(Mechanism(1, noise_multiplier, sample_rate, steps))
    return max(epsilon_of(mechanisms, delta) for mechanisms in by_split.values())
