"""Whole studies, one message at a time, so that a test can lose or alter any of them."""

from contextlib import contextmanager
from dataclasses import dataclass, field

from flwr.app import Context, RecordDict

from clients.open_sites import close_site
from clients.site import Site
from fedward_core import messages
from fedward_core.events import EventLog
from fedward_core.flower import local_messages
from fedward_core.folders import RunFolder
from fedward_core.state import StudyState
from fl_app.client_app import app
from fl_app.config import settings_from
from sim import outcome, services, world
from sim.homes import home_of, homes_of
from strategies.conduct import conduct
from strategies.study import Study

SMALL = ("data.generated=400", "rounds=2", "report.baseline=false", "training.deadline=5")
JOINT = ("kind=joint", "model.name=lenet", "partition.sites_per_hospital=1", "ensemble.models=[]")
HEAD = (*JOINT, "model.train=head", "model.centre=true", "training.exchange=gradients")
HEAD += ("training.learning_rate=null", "training.batch_size=null")
ENSEMBLE = ("ensemble.models=[lenet]", "partition.sites_per_hospital=1")


def deliver(message):
    """A site's reply to `message`."""
    context = Context(
        run_id=1, node_id=message.metadata.dst_node_id, node_config={}, state=RecordDict(), run_config={}
    )
    return app(message, context)


def away(message):
    """The reply of a site that cannot do its part just now."""
    site = instruction_of(message).route.site
    return messages.answer(message, messages.Reply(site=site, refusal="unreachable"))


def instruction_of(message):
    return messages.instruction_in(message, messages.Instruction)


@dataclass
class LocalGrid:
    """`courier` carries each message to its site; it may alter either direction, or return None to lose one."""

    courier: object = deliver
    traffic: list = field(default_factory=list)
    _replies: dict = field(default_factory=dict)

    def __post_init__(self):
        local_messages.allow_new_messages()

    def get_node_ids(self):
        return range(2, 1002)

    def push_messages(self, outgoing):
        ids = []
        for message in outgoing:
            name = local_messages.give_id(message)
            ids.append(name)
            if (reply := self.courier(message)) is not None:
                self._replies[name] = reply
                self.traffic.append((message, reply))
        return ids

    def pull_messages(self):
        return [self._replies.pop(name) for name in list(self._replies)]


def create(tmp_path, *overrides):
    """A run's folder with its plan and homes. The default is a small ensemble; see JOINT and HEAD."""
    return world.create(settings_from([*SMALL, f"out={tmp_path / 'run'}", *overrides]))


def conduct_once(run, grid=None):
    """One start of the coordinator, with the summary as it writes it."""
    try:
        with services.running(run):
            conduct(grid or LocalGrid(), run, EventLog(run))
    finally:
        restart_sites(run)
    return StudyState.load(run)


def finish(run, grid=None):
    conduct_once(run, grid)
    outcome.complete_summary(run)
    return run


def restart_sites(run):
    for home in homes_of(run, RunFolder(run).plan()).values():
        close_site(home.folder)


def run_study(tmp_path, *overrides, grid=None):
    return finish(create(tmp_path, *overrides), grid)


@contextmanager
def opened(run):
    """The coordinator's view of a run, with its services up."""
    with services.running(run):
        yield Study.open(run)


def site_of(run, index=0):
    plan = RunFolder(run).plan()
    return Site(home_of(run, plan, plan.members[index].name), plan)


def notes_of(run):
    return "\n".join(event.text for event in EventLog(run).read())
