"""fedward's side of the benchmark of encrypted inference. This process asks; every other party has its own."""

import asyncio
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from multiprocessing.connection import Connection
from typing import Any
from unittest.mock import patch

import numpy as np

from benchmarks.mpc_cost import Cost, forked, reply
from fedward_core.identity import Identity
from fedward_core.mpc.dealer import Dealer
from fedward_core.mpc.party import Shareholder
from fedward_core.mpc.program import Program
from fedward_core.mpc.session import Link, infer, serve
from fedward_core.mpc.wire import DEALER, Route, Wire

HEADER_BYTES = 6
ONE_WAY_SECONDS = 0.015
BYTES_PER_SECOND = 100e6 / 8


@dataclass
class ProcessCounts:
    """Of one process."""

    cpu: float = 0
    sent: int = 0
    dealt: int = 0
    rounds: int = 0

    def now(self) -> ProcessCounts:
        return replace(self, cpu=time.process_time())


def measure(
    program: Program, inputs: np.ndarray, parties: int, *, repeats: int, wide_area: bool = False
) -> tuple[Cost, Cost, np.ndarray]:
    """A session's first batch, with keys and weights; the median of `repeats` later ones; and the logits."""
    dealer = Identity.generate()
    sites = {f"site-{n}": Identity.generate() for n in range(parties)}
    members = {name: identity.public_key for name, identity in sites.items()}
    with ExitStack() as stack:
        tally = stack.enter_context(_counting())

        def launch(start: Callable[[], int | None]) -> tuple[Connection, int]:
            (pipe,) = stack.enter_context(forked([partial(_start_and_report, start, tally)]))
            return pipe, reply(pipe)

        pipe, port = launch(Dealer(dealer, lambda: members).start)
        if wide_area:
            (slow,) = stack.enter_context(forked([lambda pipe: asyncio.run(_slow_links(port, pipe))]))
            port = reply(slow)
        asker, owner, *holders = (
            Link(("127.0.0.1", port), "benchmark", name, identity, dealer.public_key, members)
            for name, identity in sites.items()
        )
        pipes = [pipe, *(launch(partial(_serve, link, program))[0] for link in (owner, *holders))]

        def tallies() -> list[ProcessCounts]:
            for pipe in pipes:
                pipe.send(None)
            return [*map(reply, pipes), tally.now()]

        others = {link.name: [link.name] for link in holders}
        batches = [inputs] * (1 + repeats)
        answers = infer(
            asker, batches, owner=owner.name, owner_sites=[owner.name], model_id="m", others=others
        )
        costs = []
        for _ in batches:
            before = tallies()
            start = time.perf_counter()
            logits = next(answers)
            costs.append(_difference(time.perf_counter() - start, before, tallies()))
        next(answers, None)
    return costs[0], sorted(costs[1:], key=lambda cost: cost.cpu)[repeats // 2], logits


def _difference(wall: float, before: list[ProcessCounts], after: list[ProcessCounts]) -> Cost:
    """The dealer is first and the asker last."""
    pairs = list(zip(before, after, strict=True))
    return Cost(
        cpu=sum(new.cpu - old.cpu for old, new in pairs),
        wall=wall,
        party_bytes=max(new.sent - old.sent for old, new in pairs[1:]),
        dealer_bytes=after[0].dealt - before[0].dealt,
        rounds=after[-1].rounds - before[-1].rounds + 1,  # The range checks are opened together, in one.
    )


@contextmanager
def _counting() -> Iterator[ProcessCounts]:
    tally = ProcessCounts()
    send = Wire.send

    def counted_send(wire: Wire, route: Route, frame: bytes) -> None:
        if route[0] == DEALER:
            tally.dealt += HEADER_BYTES + len(frame)
        else:
            tally.sent += HEADER_BYTES + len(frame)
        send(wire, route, frame)

    def counted(step: Callable[..., np.ndarray]) -> Callable[..., np.ndarray]:
        def one_round(*args: Any, **kwargs: Any) -> np.ndarray:
            tally.rounds += 1
            return step(*args, **kwargs)

        return one_round

    rounds = patch.multiple(Shareholder, open=counted(Shareholder.open), collect=counted(Shareholder.collect))
    with patch.object(Wire, "send", counted_send), rounds:
        yield tally


def _serve(link: Link, program: Program) -> None:
    serving = partial(serve, link, serves=link.name, admit=lambda _: program, stop=threading.Event())
    threading.Thread(target=serving, daemon=True).start()


def _start_and_report(start: Callable[[], int | None], tally: ProcessCounts, pipe: Connection) -> None:
    pipe.send(start())
    while True:
        reply(pipe)
        pipe.send(tally.now())


async def _slow_links(dealer_port: int, pipe: Connection) -> None:
    """A proxy that gives each connection, each way, its own delay and bandwidth."""

    async def carry(source: asyncio.StreamReader, target: asyncio.StreamWriter) -> None:
        clock, free_at = asyncio.get_running_loop(), 0.0
        while piece := await source.read(2**16):
            free_at = max(free_at, clock.time()) + len(piece) / BYTES_PER_SECOND
            clock.call_at(free_at + ONE_WAY_SECONDS, target.write, piece)

    async def connect(from_site: asyncio.StreamReader, to_site: asyncio.StreamWriter) -> None:
        from_dealer, to_dealer = await asyncio.open_connection("127.0.0.1", dealer_port)
        await asyncio.gather(carry(from_site, to_dealer), carry(from_dealer, to_site))

    server = await asyncio.start_server(connect, "127.0.0.1", 0)
    pipe.send(server.sockets[0].getsockname()[1])
    await server.serve_forever()
