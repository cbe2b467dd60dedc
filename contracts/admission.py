"""Who may send what to the embedded chain. Gas is free there, so nothing else would limit a sender."""

from collections import Counter

from contracts.transaction import Transaction
from fedward_core.errors import LedgerError

FIRST_ALLOWANCE = 16 << 20
"""Bytes of the journal that a site may fill in a study. The longest tuning counts take 10 MB."""
ALLOWANCE_PER_RECORD = 16 << 10
"""Further bytes for each record of the study's coordinator. A site's records of one round take a third of that."""


class Admission:
    """Only the coordinator creates contracts. Others may call them, within an allowance of disk space.

    The contract itself refuses anyone who is not in the study, and a refused call is never stored.
    """

    def __init__(self, coordinator: str | None) -> None:
        """With None, the coordinator is whoever created the chain's first contract."""
        self._coordinator = coordinator and coordinator.lower()
        self._coordinators_records: dict[str, int] = {}
        self._bytes: Counter[tuple[str, str]] = Counter()

    def check_target(self, transaction: Transaction) -> None:
        """Refuse, before it runs, a transaction that is neither the coordinator's creation nor a call of one."""
        if not transaction.to:
            if self._coordinator not in (None, transaction.sender):
                raise LedgerError("only the coordinator may create a contract on this chain")
        elif not self.may_run(transaction.contract):
            raise LedgerError(f"there is no contract of the coordinator's at {transaction.contract}")

    def may_run(self, address: str) -> bool:
        """Whether the coordinator created a contract there. Release 0.1 let others create some too."""
        return address in self._coordinators_records

    def check_size(self, transaction: Transaction, size: int) -> None:
        """Refuse a block of `size` bytes that would take its sender past the allowance."""
        if self._coordinator in (None, transaction.sender):
            return
        allowance = FIRST_ALLOWANCE + ALLOWANCE_PER_RECORD * self._coordinators_records[transaction.contract]
        if self._bytes[transaction.contract, transaction.sender] + size > allowance:
            raise LedgerError(
                f"the sender has filled its {allowance >> 20} MiB of this study's records, "
                "which is far more than a study needs"
            )

    def add(self, transaction: Transaction, size: int) -> None:
        """Count a transaction whose block, of `size` bytes, is in the journal."""
        contract = transaction.contract
        self._coordinator = self._coordinator or transaction.sender
        self._bytes[contract, transaction.sender] += size
        if transaction.sender == self._coordinator and (self.may_run(contract) or not transaction.to):
            self._coordinators_records[contract] = self._coordinators_records.get(contract, 0) + 1
