"""HE + DP aggregation (FedViTBloc, Algorithm 1): add ciphertexts and noise, and never see the model."""

from flwr.serverapp import Grid
from pydantic import TypeAdapter

from fedward_core.encoding import Encoding
from fedward_core.errors import StudyError
from fedward_core.files import write_atomically
from fedward_core.he.coordinator import EncryptedSum
from fedward_core.messages import SealedKeys, ShareKeys
from fedward_core.plan import Member
from fedward_core.versions import Update
from strategies.exchange import Exchange
from strategies.fedavg import HospitalFedAvg, RunningSum
from strategies.study import Study

_SEALED = TypeAdapter(dict[str, SealedKeys])


class EncryptedAggregation(HospitalFedAvg):
    """FedAvg's steps on BFV ciphertexts, under a key that only the group's sites hold."""

    def __init__(self, study: Study, group: str) -> None:
        super().__init__(study, group)
        self._path = study.folder / "sealed-keys" / f"{study.plan.groups.index(group)}.json"
        self._sealed = _SEALED.validate_json(self._path.read_bytes()) if self._path.exists() else {}

    def relay_keys(self, grid: Grid) -> None:
        """Have one site seal the group's keys to the others, whenever one of them lacks the current key."""
        study, epoch = self.study, len(self.study.ledger.removed(self.group))
        sites = study.present(study.plan.sites_of(self.group))
        if all((keys := self.keys_for(site)) and keys.key_epoch == epoch for site in sites):
            return
        exchange = Exchange(study, grid, "keys")
        # A newcomer would make a new key instead of passing on the group's.
        for site in [site for site in sites if site.name in self._sealed or not self._sealed]:
            request = study.message(ShareKeys(route=study.route(site), keys=self.keys_for(site)))
            for reply in exchange.ask([request]):
                self._sealed = reply.keys or {}
                write_atomically(self._path, _SEALED.dump_json(self._sealed))
                return
        raise StudyError(f'No site of "{self.group}" shared the group key.{exchange.explain()}')

    def keys_for(self, site: Member) -> SealedKeys | None:
        return self._sealed.get(site.name)

    def new_sum(self, first: Update) -> EncryptedSum:
        return EncryptedSum(first.length, Encoding.of(self.study.plan, first.terms, first.length).width)

    def finish_sum(self, total: RunningSum, first: Update) -> bytes:
        """The noise exists only here: it is never stored, logged or drawn twice for one release."""
        assert isinstance(total, EncryptedSum)
        noise = Encoding.of(self.study.plan, first.terms, first.length).draw_noise()
        if noise is not None:
            total.add_plain(noise)
        return total.to_bytes()


def strategy_for_group(study: Study, group: str) -> HospitalFedAvg:
    return (EncryptedAggregation if study.plan.settings.encryption.enabled else HospitalFedAvg)(study, group)
