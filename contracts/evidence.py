"""The export that lets anyone audit a study after its chain is gone."""

from pathlib import Path

from contracts.ledger import Ledger
from contracts.records import Evidence, records_at
from fedward_core.folders import RunFolder


def export(run: Path, ledger: Ledger) -> None:
    """Write every record on the chains that `ledger`'s party uses, signed by that party."""
    chains = {each.terms.hospital: records_at(each.node, each.location) for each in ledger.contracts}
    evidence = Evidence(
        study=ledger.plan.study_id,
        deployment=ledger.deployment,
        consortium=chains[None],
        hospitals={hospital: records for hospital, records in chains.items() if hospital is not None},
    )
    evidence.save(RunFolder(run).evidence_file, ledger.signer)
