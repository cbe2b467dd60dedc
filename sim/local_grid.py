"""The engine in one process: Flower's `Grid`, with threads in place of a SuperLink and Ray.

Messages pass through the same ClientApp, mods, encryption and ledger as on any other engine.
"""

import contextvars
import ctypes
import queue
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any, NoReturn, Self

from flwr.app import Context, Error, Message, RecordDict
from flwr.serverapp import Grid

from fedward_core.flower import local_messages

ClientCall = Callable[[Message, Context], Message]

_FIRST_NODE = 2
_LONGEST_WAIT = 0.2
_STOP_SECONDS = 10.0


class _Stopped(BaseException):
    """Raised inside a site's thread, to end its work when the engine stops."""


class LocalGrid(Grid):
    """Use it in a `with` block. `at_once` threads serve `sites` nodes, each node one message at a time."""

    def __init__(self, app: ClientCall, *, sites: int, at_once: int, on_start: Callable[[], None]) -> None:
        self._app = app
        self._nodes = range(_FIRST_NODE, _FIRST_NODE + sites)
        self._node_locks: dict[int, threading.Lock] = defaultdict(threading.Lock)
        self._waiting: queue.SimpleQueue[Message | None] = queue.SimpleQueue()
        self._replies: dict[str, Message] = {}
        self._changed = threading.Condition()
        self._stopping = False
        self._threads = [
            threading.Thread(target=contextvars.copy_context().run, args=(self._serve, on_start), daemon=True)
            for _ in range(at_once)
        ]

    def __enter__(self) -> Self:
        local_messages.allow_new_messages()
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        """A site's home survives a kill at any point, so work that is under way is simply cut short."""
        self._stopping = True
        for thread in self._threads:
            self._waiting.put(None)
            ctypes.pythonapi.PyThreadState_SetAsyncExc(
                ctypes.c_ulong(thread.ident or 0), ctypes.py_object(_Stopped)
            )
        for thread in self._threads:
            thread.join(_STOP_SECONDS)

    def get_node_ids(self) -> Iterable[int]:
        return self._nodes

    def push_messages(self, messages: Iterable[Message]) -> Iterable[str]:
        ids = []
        for message in messages:
            ids.append(local_messages.give_id(message))
            self._waiting.put(message)
        return ids

    def pull_messages(
        self, reply_to_message_ids: Iterable[str] | None = None, *, message_ids: Iterable[str] | None = None
    ) -> Iterable[Message]:
        """The replies to these messages, or all. It waits a moment for the first, which saves polling."""
        named = message_ids if reply_to_message_ids is None else reply_to_message_ids
        wanted = self._replies.keys() if named is None else set(named)
        with self._changed:
            ready = self._changed.wait_for(lambda: self._replies.keys() & wanted, _LONGEST_WAIT)
            return [self._replies.pop(name) for name in ready]

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> Iterable[Message]:
        ids = set(self.push_messages(messages))
        with self._changed:
            self._changed.wait_for(lambda: ids.issubset(self._replies), timeout)
            return [self._replies.pop(name) for name in ids.intersection(self._replies)]

    def _unsupported(self, *_: Any, **__: Any) -> NoReturn:
        raise NotImplementedError("Only Flower's own engine has runs and node records. Set engine=flower.")

    set_run = create_message = get_nodes = _unsupported
    run = property(_unsupported)

    def _serve(self, on_start: Callable[[], None]) -> None:
        try:
            on_start()
            while (message := self._waiting.get()) is not None and not self._stopping:
                reply = self._answer(message)
                with self._changed:
                    self._replies[message.metadata.message_id] = reply
                    self._changed.notify_all()
                del message, reply  # Each may hold a whole model.
        except _Stopped:
            pass

    def _answer(self, message: Message) -> Message:
        node = message.metadata.dst_node_id
        context = Context(local_messages.RUN_ID, node, node_config={}, state=RecordDict(), run_config={})
        try:
            with self._node_locks[node]:
                return self._app(message, context)
        except Exception as error:
            return Message(Error(0, repr(error)), reply_to=message)
