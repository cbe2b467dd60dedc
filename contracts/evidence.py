"""The export that lets anyone audit a study after its chain is gone."""

from pathlib import Path

from contracts.ledger import Ledger
from contracts.records import EVIDENCE, Evidence, records_at


def export(run: Path, ledger: Ledger) -> None:
    """Write every record on the chains that `ledger`'s party uses, signed by that party."""
    chains = {each.terms.hospital: records_at(each.node, each.location) for each in ledger.contracts}
    evidence = Evidence(
        study=ledger.plan.study_id,
        deployment=ledger.deployment,
        consortium=chains[None],
        hospitals={hospital: records for hospital, records in chains.items() if hospital is not None},
    )
    evidence.save(run / EVIDENCE, ledger.signer)
