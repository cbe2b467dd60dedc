"""Running a whole study from its folder, with the strategy that its plan calls for."""

from pathlib import Path

from flwr.serverapp import Grid

from fedward_core.aggregation import aggregation_of
from fedward_core.events import EventLog
from fedward_core.plan import JOINT_GROUP
from strategies import conductor
from strategies.base import StudyStrategy
from strategies.encrypted import EncryptedAggregation
from strategies.ensemble import HierarchicalEnsemble
from strategies.fedavg import HospitalFedAvg
from strategies.study import Study


def strategy_for(study: Study) -> StudyStrategy:
    if study.plan.settings.kind == "ensemble":
        return HierarchicalEnsemble(study)
    if aggregation_of(study.plan).needs_group_key:
        return EncryptedAggregation(study, JOINT_GROUP)
    return HospitalFedAvg(study, JOINT_GROUP)


def conduct(grid: Grid, folder: Path, log: EventLog) -> None:
    """Run the study until it ends or is interrupted. The folder's state then says which."""
    try:
        strategy = strategy_for(Study.open(folder, log))
    except Exception as error:
        conductor.fail_to_start(folder, log, error)
        raise
    strategy.start(grid)
