"""Aggregation under encryption (FedViTBloc, Algorithm 1): add ciphertexts, and never see an update or the model."""

from strategies.base import StudyStrategy
from strategies.group import Group
from strategies.key_relay import KeyRelay
from strategies.study import Study


class EncryptedAggregation(StudyStrategy):
    """FedAvg's steps on BFV ciphertexts, under a key that only the sites of `group` hold.

    In a joint study the ciphertexts are also masked, so that the key opens only the whole sum.
    """

    def __init__(self, study: Study, group: str) -> None:
        super().__init__(study, [Group(study, group, KeyRelay(study, group))])
