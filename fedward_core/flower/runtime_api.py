"""Flower's Runtime API, by which a SuperNode hands each message to an executor and takes the reply."""

from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass

import httpx
from flwr.app import Context, Error, Message
from flwr.common.constant import HEARTBEAT_MIN_INTERVAL, ErrorCode, SubStatus
from flwr.proto.runtime_pb2 import AcquireTaskRequest, SendTaskHeartbeatRequest
from flwr.supercore.constant import TaskType
from flwr.supercore.error import FlowerError
from flwr.supercore.interceptors import RuntimeTokenHttpInterceptor, SuperExecAuthHttpInterceptor
from flwr.supercore.protobuf.client import ProtobufClientInterceptor
from flwr.supercore.runtime import RuntimeHttpClient
from flwr.supernode.runtime.run_clientapp import pull_task_input, push_message, push_task_output

HEARTBEAT_SECONDS = HEARTBEAT_MIN_INTERVAL


@dataclass(frozen=True)
class ClaimedMessage:
    """One message that the SuperNode holds for this executor."""

    _runtime: RuntimeHttpClient

    def beat(self) -> None:
        """Tell the SuperNode, every `HEARTBEAT_SECONDS`, that the work goes on."""
        with suppress(httpx.HTTPError, FlowerError):
            self._runtime.SendTaskHeartbeat(SendTaskHeartbeatRequest())

    def read(self) -> tuple[Message, Context]:
        message, context, _, _ = pull_task_input(self._runtime)
        return message, context

    def reply(self, message: Message, context: Context) -> None:
        push_message(self._runtime, message, context)

    def finish(self) -> None:
        push_task_output(self._runtime, None, SubStatus.COMPLETED, "")


@contextmanager
def claimed_message(port: int, secret: bytes) -> Iterator[ClaimedMessage | None]:
    """The message that waits at the SuperNode on this loopback port, if there is one."""
    signer = SuperExecAuthHttpInterceptor(
        master_secret=secret, protected_methods={"/flwr.proto.Runtime/AcquireTask"}
    )
    with closing(_client(port, signer)) as runtime:
        claim = runtime.AcquireTask(AcquireTaskRequest(supported_task_types=[TaskType.CLIENT_APP]))
    if not claim.token:
        yield None
        return
    with closing(_client(port, RuntimeTokenHttpInterceptor(claim.token))) as runtime:
        yield ClaimedMessage(runtime)


def error_reply(message: Message, reason: str) -> Message:
    """The reply that Flower gives for a ClientApp that raised."""
    return Message(Error(ErrorCode.CLIENT_APP_RAISED_EXCEPTION, reason), reply_to=message)


def _client(port: int, interceptor: ProtobufClientInterceptor) -> RuntimeHttpClient:
    return RuntimeHttpClient.from_server_address(f"127.0.0.1:{port}", True, None, [interceptor])
