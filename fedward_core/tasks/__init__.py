"""What a label is. To add a kind, subclass `Task` in a new file and list it in `TASKS`."""

from fedward_core.tasks.base import Task
from fedward_core.tasks.multiclass import Multiclass

TASKS: dict[str, type[Task]] = {
    "multiclass": Multiclass,
}
"""By the value of the `task` key."""
