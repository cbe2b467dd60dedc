"""One group's line of model versions, as the coordinator stores and records it."""

from flwr.app import Message
from flwr.serverapp import Grid

from contracts.ledger import Version
from fedward_core.errors import StudyError
from fedward_core.events import Event
from fedward_core.files import move_durably
from fedward_core.messages import Close, SealedKeys
from fedward_core.plan import Member
from fedward_core.rounds import TrainingRound, kind_of
from fedward_core.versions import MOST_REFUSED_SUMS, Aggregate, key_epoch
from strategies.key_relay import KeyRelay
from strategies.study import Study


class Group:
    """The sites that share a model. `keys` relays their key, if they encrypt."""

    def __init__(self, study: Study, name: str, keys: KeyRelay | None) -> None:
        self.study = study
        self.name = name
        self._keys = keys
        versions = study.ledger.versions(name)
        self._kept = [version for version in versions if version.kept]
        self._refused = [version.round for version in versions if version.refused]
        self.last_round = max((version.round for version in versions), default=-1)
        """The last round that has a sum on the ledger, even a refused one."""
        self._is_published = study.ledger.published_model(name) is not None
        self._newest: tuple[str, bytes] | None = None
        self.closed_at: set[str] = set()
        """The sites that have taken the finished model since the coordinator started."""

    @property
    def trains(self) -> bool:
        """False for a hospital that brings a finished model."""
        return self.name in self.study.plan.training_groups

    @property
    def latest(self) -> Version | None:
        return self._kept[-1] if self._kept else None

    def lacks_round(self, number: int) -> bool:
        """A skipped round is not made up once the sites have vouched for a finished model."""
        return self.trains and not self._is_published and self.last_round < number

    def latest_bytes(self) -> bytes | None:
        if self.latest and self._newest and self._newest[0] == self.latest.digest:
            return self._newest[1]
        return self.study.files.store.get(self.latest.digest) if self.latest else None

    def has_trained(self) -> bool:
        """Whether any version comes from training, rather than from gathering statistics."""
        if (content := self.latest_bytes()) is None:
            return False
        terms = Aggregate.from_bytes(content).terms
        return isinstance(kind_of(self.study.plan, terms), TrainingRound)

    def is_final(self) -> bool:
        """Whether the next round may build on the latest version."""
        recorded = self.latest and self.study.ledger.model(self.name, self.latest.round)
        return recorded is None or recorded.final

    def key_epoch(self) -> int:
        return key_epoch(departures=len(self.study.ledger.removed(self.name)), refusals=len(self._refused))

    def provide_keys(self, grid: Grid) -> None:
        if self._keys and self.trains:
            self._keys.provide(grid, self.key_epoch)

    def keys_for(self, site: Member) -> SealedKeys | None:
        return self._keys.keys_for(site) if self._keys else None

    def record(self, aggregate: Aggregate) -> bytes:
        """Save a round's one sum, record it on the ledger, and only then move it into the store.

        The ledger may refuse it. It must then not be seen, or the round could exist with two noises.
        """
        study, terms, content = self.study, aggregate.terms, aggregate.to_bytes()
        unrecorded = study.unrecorded
        digest = unrecorded.put(content)
        study.ledger.post_model(self.name, terms.round, digest, terms.parent, aggregate.contributors)
        move_durably(unrecorded.path(digest), study.files.store.path(digest))
        self._kept.append(Version(self.name, terms.round, digest, terms.parent))
        self._newest = digest, content
        self.last_round = terms.round
        self._prune()
        return content

    def drop_refused(self) -> bool:
        """If the sites have refused the latest version, go back to its parent. Returns whether they had."""
        study, latest = self.study, self.latest
        recorded = latest and study.ledger.model(self.name, latest.round)
        if not (recorded and recorded.refused):
            return False
        self._refused.append(self._kept.pop().round)
        self.closed_at.clear()
        study.files.store.remove(recorded.digest)
        text = (
            f"The sites refused the sum of round {recorded.round}, and the study goes on from the one before."
        )
        study.log.add(Event(kind="refused", round=recorded.round, text=text))
        self.require_trusted()
        return True

    def require_trusted(self) -> None:
        if len(self._refused) >= MOST_REFUSED_SUMS:
            raise StudyError(
                f"The sites refused the sums of rounds {' and '.join(map(str, self._refused))}: honest sites "
                "could not have produced them. A member or the coordinator is faulty, and each site's log says "
                "what it found. Mend that, and issue a new plan."
            )

    def closing_messages(self) -> list[Message]:
        """For the sites that lack the finished model."""
        study = self.study
        sites = [
            site for site in study.present(study.plan.sites_of(self.name)) if site.name not in self.closed_at
        ]
        last = self.latest_bytes() if sites else None
        return [
            study.message(Close(route=study.route(site), keys=self.keys_for(site)), last) for site in sites
        ]

    def _prune(self) -> None:
        """Keep the plan's number of versions. Pruning comes in batches, as each is one record on the ledger."""
        study, settings = self.study, self.study.plan.settings
        keep = max(settings.ledger.keep_versions, 2)  # The newest is not final yet, so its parent stays.
        if len(self._kept) >= (keep + 1 if self.last_round == settings.rounds else 2 * keep):
            study.ledger.prune(self.name, [version.round for version in self._kept[:-keep]])
            for version in self._kept[:-keep]:
                study.files.store.remove(version.digest)
            del self._kept[:-keep]


def tidy_store(study: Study) -> None:
    """After a crash, finish storing what the ledger lists, and delete every other sum."""
    store, unrecorded = study.files.store, study.unrecorded
    listed = {
        version.digest
        for group in study.plan.groups
        for version in study.ledger.versions(group)
        if version.kept
    }
    for digest in listed:
        if unrecorded.path(digest).exists():
            move_durably(unrecorded.path(digest), store.path(digest))
    unrecorded.keep_only(set())
    store.keep_only(listed)
