"""What Flower's runtime does for messages, for an engine that runs without it."""

import uuid

from flwr.app import Message
from flwr.supercore.task_identity import TaskIdentity

RUN_ID = 1


def allow_new_messages() -> None:
    """Flower stamps each new message with the task that makes it, and refuses to make one outside a task."""
    TaskIdentity.task_id = TaskIdentity.run_id = TaskIdentity.node_id = RUN_ID


def give_id(message: Message) -> str:
    """Name a message, so that its reply can refer to it."""
    vars(message.metadata)["_message_id"] = name = uuid.uuid4().hex
    return name
