"""One exchange with the sites: send, then take replies as they arrive, up to a deadline."""

import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from flwr.app import Message
from flwr.common.constant import ErrorCode
from flwr.serverapp import Grid

from fedward_core import messages
from fedward_core.events import Event, Phase
from fedward_core.messages import Instruction, Reply
from strategies.study import Study

SILENT, OFFLINE = "no answer before the deadline", "offline"
_FLOWER_CAUSES = {ErrorCode.MESSAGE_UNAVAILABLE: SILENT, ErrorCode.NODE_UNAVAILABLE: OFFLINE}
_POLL_SECONDS = 0.02


@dataclass
class Exchange:
    """Iterate over `run` for the good replies. Afterwards `failures` says who gave none, and why."""

    study: Study
    grid: Grid
    phase: Phase
    round: int | None = None
    failures: dict[str, str] = field(default_factory=dict)

    def run(self, outgoing: Iterable[Message]) -> Iterator[Message]:
        started, online = time.monotonic(), set(self.grid.get_node_ids())
        waiting: dict[str, str] = {}
        sent = received = 0
        epsilons = []
        for message in outgoing:
            site = messages.instruction_in(message, Instruction).route.site
            self.failures[site] = OFFLINE
            if message.metadata.dst_node_id in online:
                sent += len(messages.blob_in(message) or b"")
                waiting |= dict.fromkeys(self.grid.push_messages([message]), site)
                self.failures[site] = SILENT
        overdue = False
        while waiting and not overdue:
            time.sleep(min(0.5, _POLL_SECONDS + (time.monotonic() - started) / 20))  # Each poll costs CPU.
            # One last look after the deadline, so that our own slowness does not lose a reply that came in time.
            overdue = time.monotonic() - started >= self.study.plan.settings.training.deadline
            for message in self.grid.pull_messages(list(waiting)):
                site, reply = waiting.pop(message.metadata.reply_to_message_id), messages.reply_in(message)
                if reply is None or reply.refusal or reply.site != site:
                    self.failures[site] = _cause(message, reply)
                    continue
                del self.failures[site]
                received += len(messages.blob_in(message) or b"")
                epsilons += [] if reply.epsilon is None else [reply.epsilon]
                yield message
        for site, cause in self.failures.items():
            self.study.log.note(f"{site}: {cause} ({self.phase}).")
        self.study.log.add(
            Event(
                kind="phase",
                phase=self.phase,
                round=self.round,
                seconds=time.monotonic() - started,
                sent=sent,
                received=received,
                epsilon=max(epsilons, default=None),
            )
        )

    def ask(self, outgoing: Iterable[Message]) -> list[Reply]:
        return [reply for reply in map(messages.reply_in, self.run(outgoing)) if reply]

    def explain(self) -> str:
        causes = "; ".join(f"{site}: {cause}" for site, cause in self.failures.items())
        return f" {causes}. Each site's log has the details." if causes else ""


def _cause(message: Message, reply: Reply | None) -> str:
    if message.has_error():
        return _FLOWER_CAUSES.get(message.error.code, f"Flower reported {message.error.reason!r:.300}")
    return reply.refusal if reply and reply.refusal else "a malformed reply"
