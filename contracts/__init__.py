"""The ledger: Solidity contracts, their client, the embedded chain and the audit."""
