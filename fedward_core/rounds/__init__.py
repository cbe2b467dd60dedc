"""What a round exchanges. Each kind is one file, and the training kinds are listed in `fedward_core.variants`."""

from fedward_core.dp.allowance import STATISTICS_ROUND
from fedward_core.plan import Plan
from fedward_core.rounds.base import RoundKind, TrainingRound
from fedward_core.rounds.statistics import StatisticsRound
from fedward_core.versions import RoundTerms


def training_round(plan: Plan, group: str) -> TrainingRound:
    """The kind of round in which `group` trains."""
    return plan.settings.round_kind(plan, group)


def kind_of(plan: Plan, terms: RoundTerms) -> RoundKind:
    """A centred head cannot train without its centre, so a lost statistics round takes the next round's place."""
    lacks_centre = plan.format >= 2 and plan.model_of(terms.group).centre and terms.parent == plan.study_id
    if terms.round == STATISTICS_ROUND or lacks_centre:
        return StatisticsRound(plan, terms.group)
    return training_round(plan, terms.group)
