"""The coordinator passes a group's keys from one site to the others, sealed so that it cannot read them."""

from collections.abc import Callable

from flwr.serverapp import Grid
from pydantic import TypeAdapter

from fedward_core.files import is_present, write_atomically
from fedward_core.messages import SealedKeys, ShareKeys
from fedward_core.plan import Member
from strategies import patience
from strategies.exchange import Exchange
from strategies.study import Study

_SEALED = TypeAdapter(dict[str, SealedKeys])


class KeyRelay:
    def __init__(self, study: Study, group: str) -> None:
        self._study = study
        self._group = group
        self._path = study.files.sealed_keys / f"{study.plan.groups.index(group)}.json"
        self._sealed = _SEALED.validate_json(self._path.read_bytes()) if is_present(self._path) else {}

    def keys_for(self, site: Member) -> SealedKeys | None:
        return self._sealed.get(site.name)

    def provide(self, grid: Grid, current_epoch: Callable[[], int]) -> None:
        """Have one site seal the group's keys to the others, if one of them lacks the current key."""
        study, epoch = self._study, current_epoch()
        sites = study.present(study.plan.sites_of(self._group))
        if all((keys := self.keys_for(site)) and keys.key_epoch == epoch for site in sites):
            return
        exchange = Exchange(study, grid, "keys")
        for _ in patience.attempts(exchange, lambda: f'No site of "{self._group}" has shared the group key.'):
            # A site may leave at any moment, which changes the epoch.
            if any(self._ask(exchange, site, current_epoch()) for site in self._holders()):
                exchange.finish()
                return

    def _holders(self) -> list[Member]:
        """Who can pass the keys on, the most reliable first. A newcomer would make a new key instead."""
        study, attendance = self._study, self._study.attendance
        removed = study.ledger.removed(self._group)
        sites = [site for site in study.present(study.plan.sites_of(self._group)) if site.name not in removed]
        holders = [site for site in sites if site.name in self._sealed or not self._sealed]
        return sorted(
            holders, key=lambda site: (attendance.spoiled[site.name], site.name in attendance.silent)
        )

    def _ask(self, exchange: Exchange, site: Member, epoch: int) -> bool:
        study, keys = self._study, self.keys_for(site)
        if keys and keys.sender in study.ledger.removed(self._group):
            keys = None  # A site takes no new key from a former member.
        request = ShareKeys(route=study.route(site), key_epoch=epoch, keys=keys)
        for reply in exchange.ask([study.message(request)]):
            self._sealed = reply.keys or {}
            write_atomically(self._path, _SEALED.dump_json(self._sealed))
            return True
        return False
