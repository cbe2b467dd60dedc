"""The one family of errors that a user can cause and mend.

The text says what is wrong, where, and what to do. It may name files, labels and patients, so it stays
on the machine that raised it: a site sends the coordinator only `code`.
"""

DISK_FULL = "disk-full"
"""The code that a site sends when it cannot write."""


class FedwardError(Exception):
    """Shown to the user without a traceback."""

    code = "failed"


class PlanError(FedwardError):
    """A setting is unknown or impossible."""

    code = "bad-plan"


class DataError(FedwardError):
    """Images or their table cannot be read as they are."""

    code = "bad-data"


class ModelError(FedwardError):
    """A model cannot be built, trained privately or run under encryption."""

    code = "bad-model"


class RangeError(FedwardError):
    """A value is not finite, or too large for its encoding."""

    code = "out-of-range"


class IntegrityError(FedwardError):
    """Bytes are not what their author signed, sealed or recorded."""

    code = "altered"


class BadSumError(FedwardError):
    """A round's sum is not what honest sites and an honest coordinator could have produced."""

    code = "bad-sum"


class LedgerError(FedwardError):
    """The ledger refused a record."""

    code = "ledger-refused"


class PolicyError(FedwardError):
    """A site was asked for something that it has not approved."""

    code = "not-approved"


class BudgetError(FedwardError):
    """A privacy or query budget does not cover the request."""

    code = "budget-spent"


class RestoredError(BudgetError):
    """A site's home is older than what the site has done, until its operator has recovered it."""

    code = "needs-recovery"


class StaleError(FedwardError):
    """A site has answered this round on other terms, and may not answer it again."""

    code = "already-answered"


class UnreachableError(FedwardError):
    """A party did not answer before its deadline."""

    code = "unreachable"


class StudyError(FedwardError):
    """A study cannot start or go on."""

    code = "study-failed"
