"""Which study is conducted, and what status says of the others."""

import time

from deployment.coordinator.home import CoordinatorHome
from deployment.coordinator.presence import Presence, Sighting
from deployment.coordinator.queue import StudyQueue
from deployment.link.greetings import Greeting
from deployment.site.inbox import Inbox
from fedward_core.state import StudyState
from tests.support.deployment import JOINT


def queue_of(made, conducting=None, offline=()):
    """Every site has approved every plan."""
    home = CoordinatorHome(made.hub)
    greeting = Greeting(approved=tuple(home.plan_of(run).digest for run in home.runs()))
    sites = {
        site: Sighting(time=0 if site in offline else time.time(), greeting=greeting) for site in home.cards
    }
    return StudyQueue(home, Presence(sites=sites, conducting=conducting))


def test_a_paused_study_is_passed_over_until_it_is_resumed(made):
    run = made.run("first")
    made.fedward("hub", "coordinator pause hub first")
    made.add("east")
    made.fedward("hub", "coordinator amend hub first east")
    assert (queue_of(made).next(), queue_of(made).notice(run).state) == (None, "paused")
    made.fedward("hub", "coordinator resume hub first")
    assert queue_of(made).next() == run


def test_a_cancelled_study_frees_its_reservation_and_never_comes_back(gateway):
    home, run = gateway.home("north"), gateway.run("first")
    gateway.approve("first", "north")
    assert home.totals().committed.epsilon > home.totals().spent.epsilon + 7
    gateway.fedward("hub", "coordinator cancel hub first")
    Inbox(home).refresh()
    assert home.totals().committed == home.totals().spent
    assert "cancelled" in gateway.fedward("north", "site status home")
    assert "No plan waits" in gateway.fedward("south", "site review home", status=1)
    assert StudyQueue(CoordinatorHome(gateway.hub), Presence()).next() == run  # To close its ledger.
    for words in ("resume hub first", "proceed hub first", "pause hub first", "amend hub first north"):
        assert "cancelled for good" in gateway.fedward("hub", f"coordinator {words}", status=1)


def test_a_completed_study_is_not_conducted_again(made):
    StudyState(status="completed").save(made.run("first"))
    for command in ("resume", "proceed"):
        assert "has completed" in made.fedward("hub", f"coordinator {command} hub first", status=1)
    assert StudyState.load(made.run("first")).status == "completed"


def test_a_study_that_waits_for_a_site_says_so_and_lets_another_go_first(made):
    made.add("east")
    made.issue("second", f"{JOINT} --site north --site east")
    first, second = made.run("first"), made.run("second")
    StudyState(status="running", round=2).save(first)
    queue = queue_of(made, "first", offline=["south"])
    assert (queue.notice(first).reason, queue.should_step_aside(first)) == ("Offline: south.", False)
    StudyState(status="waiting", reason="Round 3 is waiting for south.", round=2).save(first)
    assert (queue.notice(first).reason, queue.notice(first).round) == ("Round 3 is waiting for south.", 2)
    assert (queue.should_step_aside(first), queue.next()) == (True, second)
    StudyState(status="waiting").save(second)
    assert not queue_of(made, "first", offline=["north"]).should_step_aside(first)
