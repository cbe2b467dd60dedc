"""What a label is. To add a kind, subclass `Task` in a new file and list it in `TASKS`."""

from fedward_core.tasks.base import Task
from fedward_core.tasks.multiclass import Multiclass
from fedward_core.tasks.multilabel import Multilabel
from fedward_core.tasks.ordinal import Ordinal

TASKS: dict[str, type[Task]] = {
    "multiclass": Multiclass,
    "multilabel": Multilabel,
    "ordinal": Ordinal,
}
"""By the value of the `task` key."""
