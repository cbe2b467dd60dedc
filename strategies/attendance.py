"""What the coordinator has learned of the sites since it started: who has joined, and who can be relied on."""

from collections import Counter
from dataclasses import dataclass, field

from fedward_core.messages import Reply
from fedward_core.pairing import MaskKey


@dataclass
class Attendance:
    nodes: dict[str, int]
    """Each site's Flower node."""
    joined: set[str] = field(default_factory=set)
    """Sites that are registered and have loaded their images, less those that have left."""
    answering: set[str] = field(default_factory=set)
    """Sites whose last answer was a good one."""
    silent: set[str] = field(default_factory=set)
    """Sites that let their last deadline pass. A round that can do without them does not wait for them."""
    mask_keys: dict[str, MaskKey] = field(default_factory=dict)
    unanswered: dict[str, tuple[str, float]] = field(default_factory=dict)
    """The site and deadline of each message that is still out, by its id."""
    spoiled: Counter[str] = field(default_factory=Counter)
    """How many masked rounds each site has made useless."""
    _rests_until: dict[str, int] = field(default_factory=dict)

    def heard(self, reply: Reply) -> None:
        self.answering.add(reply.site)
        self.silent.discard(reply.site)
        if reply.mask_key:
            self.mask_keys[reply.site] = reply.mask_key

    def missed(self, site: str, *, was_silent: bool) -> None:
        self.answering.discard(site)
        self.silent = self.silent | {site} if was_silent else self.silent - {site}

    def blame(self, site: str, round_: int) -> None:
        """A site that spoils a round sits out the next 1, then 4, then 16 and so on, if the others suffice."""
        self._rests_until[site] = round_ + 4 ** self.spoiled[site]
        self.spoiled[site] += 1

    def is_doubtful(self, site: str, round_: int) -> bool:
        return site in self.silent or round_ <= self._rests_until.get(site, -1)
