"""One step with the sites: send, then take replies as they arrive, up to a deadline."""

import time
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field

from flwr.app import Message
from flwr.serverapp import Grid

from fedward_core import messages
from fedward_core.errors import IntegrityError
from fedward_core.events import Event, Phase
from fedward_core.flower.replies import OFFLINE, SILENT, cause_of_error
from fedward_core.messages import Instruction, Reply
from strategies.study import Study

_POLL_SECONDS = 0.02
_RECOUNT_SECONDS = 1.0
"""How often to ask who is online. The SuperLink sends no reply for a node that it has lost."""


@dataclass
class Exchange:
    """Iterate over `run` for the good replies. Afterwards `failures` says who gave none, and why.

    A step may take several runs. `finish` then logs it once, with the time and bytes of all of them.
    """

    study: Study
    grid: Grid
    phase: Phase
    round: int | None = None
    failures: dict[str, str] = field(default_factory=dict)
    _logged: dict[str, str] = field(default_factory=dict)
    _started: float = field(default_factory=time.monotonic)
    _sent: int = 0
    _received: int = 0
    _epsilon: float | None = None

    def run(self, outgoing: Iterable[Message], *, optional: Collection[str] = ()) -> Iterator[Message]:
        """It does not wait for the `optional` sites. A late reply only shows that its site is back."""
        unanswered = self.study.attendance.unanswered
        started = counted = time.monotonic()
        online = set(self.grid.get_node_ids())
        awaited = self._send(outgoing, optional, online)
        while awaited:
            self.study.obey_operator()
            # The time and who is online are noted before the pull, so a reply that came in time is never lost.
            polled = time.monotonic()
            if polled - counted >= _RECOUNT_SECONDS:
                online, counted = set(self.grid.get_node_ids()), polled
            # The SuperLink keeps each reply until it is pulled, even a second one or one that was given up on.
            arrived = list(self.grid.pull_messages())
            for message in arrived:
                if (message_id := message.metadata.reply_to_message_id) in unanswered:
                    site, _ = unanswered.pop(message_id)
                    if self._take(site, message, awaited=message_id in awaited):
                        yield message
            self._give_up_on_missing(polled, online, awaited)
            awaited &= unanswered.keys()
            if awaited and not arrived:  # Each poll costs CPU, so a long wait polls less often.
                pause = min(0.25, _POLL_SECONDS + (polled - started) / 20)
                time.sleep(max(0, polled + pause - time.monotonic()))
        self._log_failures()

    def ask(self, outgoing: Iterable[Message], *, optional: Collection[str] = ()) -> list[Reply]:
        return [reply for reply in map(messages.reply_in, self.run(outgoing, optional=optional)) if reply]

    def finish(self) -> None:
        event = Event(
            kind="phase",
            phase=self.phase,
            round=self.round,
            seconds=time.monotonic() - self._started,
            sent=self._sent,
            received=self._received,
            epsilon=self._epsilon,
        )
        self.study.log.add(event)

    def explain(self) -> str:
        causes = "; ".join(f"{site}: {cause}" for site, cause in sorted(self.failures.items()))
        return f" {causes}. Each site's log has the details." if causes else ""

    def _send(self, outgoing: Iterable[Message], optional: Collection[str], online: set[int]) -> set[str]:
        """Returns the ids of the messages to wait for."""
        unanswered = self.study.attendance.unanswered
        busy, awaited = {site for site, _ in unanswered.values()}, set()
        for message in outgoing:
            site = messages.instruction_in(message, Instruction).route.site
            if site in optional and site in busy:
                continue
            if message.metadata.dst_node_id not in online:
                self._fail(site, OFFLINE, awaited=site not in optional)
                continue
            self._sent += len(messages.blob_in(message) or b"")
            for message_id in self.grid.push_messages([message]):
                unanswered[message_id] = site, time.monotonic() + message.metadata.ttl
                if site not in optional:
                    awaited.add(message_id)
        return awaited

    def _give_up_on_missing(self, now: float, online: set[int], awaited: set[str]) -> None:
        attendance = self.study.attendance
        for message_id, (site, deadline) in list(attendance.unanswered.items()):
            is_online = attendance.nodes[site] in online
            if now >= deadline or not is_online:
                del attendance.unanswered[message_id]
                self._fail(site, SILENT if is_online else OFFLINE, awaited=message_id in awaited)

    def _take(self, site: str, message: Message, *, awaited: bool) -> bool:
        reply = messages.reply_in(message)
        if reply is None or reply.refusal or reply.site != site or not self._has_usable_key(reply):
            self._fail(site, _cause(message, reply), awaited=awaited)
            return False
        self.study.attendance.heard(reply)
        if awaited:
            self.failures.pop(site, None)
            self._received += len(messages.blob_in(message) or b"")
            if reply.epsilon is not None:
                self._epsilon = max(self._epsilon or 0, reply.epsilon)
        return awaited

    def _has_usable_key(self, reply: Reply) -> bool:
        """Every other site would refuse a round with a bad mask key, so it is turned away here."""
        study = self.study
        try:
            if reply.mask_key and reply.mask_key != study.attendance.mask_keys.get(reply.site):
                reply.mask_key.verify(study.plan, study.plan.member(reply.site))
        except IntegrityError:
            return False
        return True

    def _fail(self, site: str, cause: str, *, awaited: bool) -> None:
        self.study.attendance.missed(site, was_silent=cause in (SILENT, OFFLINE))
        if awaited:
            self.failures[site] = cause

    def _log_failures(self) -> None:
        for site, cause in sorted(self.failures.items() - self._logged.items()):
            step = self.phase if self.round is None else f"round {self.round}"
            self.study.log.add(Event(kind="absent", site=site, text=f"{site}: {cause} ({step})."))
        self._logged |= self.failures


def _cause(message: Message, reply: Reply | None) -> str:
    if message.has_error():
        return cause_of_error(message.error)
    return reply.refusal[:40] if reply and reply.refusal else "a malformed reply"
