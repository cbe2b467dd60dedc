"""How updates are packed, added and opened. Each way is one file, listed in `fedward_core.variants`."""

from fedward_core.aggregation.base import Aggregation
from fedward_core.plan import Plan
from fedward_core.variants import AGGREGATIONS


def aggregation_of(plan: Plan) -> Aggregation:
    return next(kind(plan) for kind in AGGREGATIONS.values() if kind.applies_to(plan))
