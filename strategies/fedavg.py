"""FedAvg within one group (Stephanie et al., Algorithm 1), with every update checked against the ledger."""

from fedward_core.aggregation import aggregation_of
from fedward_core.errors import PlanError
from strategies.base import StudyStrategy
from strategies.group import Group
from strategies.study import Study


class HospitalFedAvg(StudyStrategy):
    """Each round, k random sites of `group` train, and their updates are summed in the clear, weighted by size."""

    def __init__(self, study: Study, group: str) -> None:
        if aggregation_of(study.plan).needs_group_key:
            raise PlanError(
                "HospitalFedAvg relays no keys. Use EncryptedAggregation, or set encryption.enabled=false."
            )
        super().__init__(study, [Group(study, group, keys=None)])
