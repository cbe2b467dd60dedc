"""What one batch of encrypted inference costs, and the processes in which it is measured."""

import multiprocessing
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any

PATIENCE_SECONDS = 1800


@dataclass(frozen=True)
class Cost:
    cpu: float
    """Seconds, summed over the parties and the dealer."""
    wall: float
    party_bytes: int
    """Sent by the party that sends the most."""
    dealer_bytes: int
    """Of its own, not those that it relays."""
    rounds: int


@contextmanager
def forked(roles: Sequence[Callable[[Connection], None]]) -> Iterator[list[Connection]]:
    """Run each role in a process, and give a pipe to each."""
    context = multiprocessing.get_context("fork")
    processes, pipes = [], []
    try:
        for role in roles:
            near, far = context.Pipe()
            processes.append(context.Process(target=role, args=(far,), daemon=True))
            processes[-1].start()
            far.close()
            pipes.append(near)
        yield pipes
    finally:
        for process in processes:
            process.kill()
            process.join()


def reply(pipe: Connection) -> Any:
    if not pipe.poll(PATIENCE_SECONDS):
        raise SystemExit("A party of the benchmark did not answer.")
    return pipe.recv()
