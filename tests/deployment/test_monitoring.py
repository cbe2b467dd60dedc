"""The consoles' guard, status, metrics and logs. Nothing here starts Flower."""

import json
import stat
from urllib.parse import urlsplit

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from deployment.coordinator.console import CoordinatorConsole
from deployment.coordinator.home import CoordinatorHome
from deployment.coordinator.invitations import Invitations
from deployment.coordinator.presence import Presence
from deployment.coordinator.status import CoordinatorStatus
from deployment.link import lifetime, metrics
from deployment.link.cards import Endpoint
from deployment.link.console import server
from deployment.site.console import SiteConsole
from deployment.site.inbox import Inbox
from deployment.site.status import SiteStatus
from fedward_core import logs
from fedward_core.files import append_line
from fedward_core.processes import free_port
from tests.support.deployment import JOINT

HOSTILE = "<script>x</script>"


@pytest.fixture(scope="module")
def client():
    with httpx.Client(trust_env=False, verify=False, follow_redirects=True) as client:
        yield client


def test_a_console_answers_only_its_secret_address_and_its_own_pages(made, client):
    home = CoordinatorHome(made.hub)
    with server.serving(made.hub, CoordinatorConsole(home, Presence).routes(), 0) as address:
        origin = f"http://{urlsplit(address).netloc}"
        assert stat.S_IMODE(lifetime.console_file(made.hub).stat().st_mode) == 0o600
        for wrong in (f"{origin}/", f"{address[:-2]}/", f"{origin}/static/console.css", f"{origin}/é/"):
            assert (response := client.get(wrong)).status_code == 403
            assert address not in response.text
        assert client.get(address, headers={"Host": "rebound.example"}).status_code == 403
        for headers in (
            {},
            {"Origin": "null"},
            {"Origin": "http://127.0.0.1:1"},
            {"Origin": "https://a.example"},
        ):
            assert client.post(f"{address}invite", data={"site": "a"}, headers=headers).status_code == 403
        own = {"Origin": origin}
        assert client.post(f"{address}invite", data={"site": "a" * 2**19}, headers=own).status_code == 403
        assert not Invitations(home).all()

        page = client.post(f"{address}invite", data={"site": HOSTILE}, headers=own)
        assert list(Invitations(home).all()) == [HOSTILE]
        assert HOSTILE not in page.text
        assert "default-src 'none'" in page.headers["Content-Security-Policy"]
        assert "set-cookie" not in page.headers
        for name in ("", "issue", "studies/first"):
            assert client.get(address + name).status_code == 200


def test_a_sites_console_shows_a_plan_as_text_and_declines_only_that_plan(gateway, client):
    gateway.issue("marked", f"{JOINT} 'name={HOSTILE}'")
    home, digest = gateway.home("north"), gateway.plan("marked").digest
    Inbox(home).refresh()
    with server.serving(home.folder, SiteConsole(home).routes(), 0) as address:
        for name in ("", f"plans/{digest}", f"plans/{digest}/page"):
            assert "&lt;script&gt;" in (text := client.get(address + name).text)
            assert HOSTILE not in text
        own = {"Origin": f"http://{urlsplit(address).netloc}"}
        assert "no longer waits" in client.post(f"{address}plans/{'0' * 64}/decline", headers=own).text
        client.post(f"{address}plans/{digest}/decline", headers=own)
        assert Inbox(home).declined() == (digest,)
        (home.folder / "data-check.txt").write_text(f"{HOSTILE}\n│ table")
        assert "&lt;script&gt;" in client.get(f"{address}data").text
        home.log("sent", answering="train.round", update_bytes=2000)
        assert "update, of 2 kB" in client.get(f"{address}sent").text
        assert len(client.get(f"{address}sent.jsonl").text.splitlines()) == 2
        assert "declined a plan" in client.get(f"{address}sent").text


def test_a_stopped_coordinators_study_is_not_said_to_run_or_to_wait_its_turn(made):
    Presence(conducting="first").save(made.hub)  # As a kill leaves it.
    status = json.loads(made.fedward("hub", "coordinator status hub --json"))
    assert not status["running"]
    assert [(each["state"], each["reason"]) for each in status["studies"]] == [
        ("waiting", "The coordinator is stopped.")
    ]
    assert "is not running" in made.fedward("hub", "coordinator console hub", status=1)


def test_metrics_give_states_and_budgets_and_nothing_of_the_data(made, client):
    made.approve("first", "north")
    home = made.home("north")
    home.log("refused", code="bad-data", reason="patient north-7")

    def scraped(read):
        at = Endpoint(host="127.0.0.1", port=free_port())
        with metrics.serving(at, read):
            text = client.get(f"http://{at}/metrics").text
        assert "north-7" not in text
        return {each.name: each for family in text_string_to_metric_families(text) for each in family.samples}

    site = scraped(lambda: SiteStatus.of(home).gauges())
    study = {f"fedward_study_{name}" for name in ("state", "round", "rounds")}
    budget = {f"fedward_epsilon_{name}" for name in ("spent", "with_reserved", "limit")}
    assert site.keys() == {"fedward_connected", "fedward_plans_waiting"} | study | budget
    assert site["fedward_epsilon_with_reserved"].value > site["fedward_epsilon_spent"].value + 7
    hub = scraped(lambda: CoordinatorStatus.of(CoordinatorHome(made.hub)).gauges())
    assert hub.keys() == {"fedward_free_bytes", "fedward_site_online"} | study
    assert hub["fedward_study_state"].labels["state"] == "waiting"


def test_a_rotated_journal_loses_no_entry(tmp_path, monkeypatch):
    monkeypatch.setattr(logs, "MAX_BYTES", 100)
    journal = tmp_path / "log.jsonl"
    for number in range(20):
        append_line(journal, json.dumps({"event": "sent" if number % 2 else "other", "number": number}))
        logs.rotate_journal(journal)
        assert not journal.exists() or journal.stat().st_size <= 100
    assert [entry["number"] for entry in logs.newest_first(journal, "sent")] == list(range(19, 0, -2))
    assert [path.suffix for path in sorted((tmp_path / "old-logs").iterdir())][-2:] == [".gz", ".jsonl"]


def test_a_services_output_is_kept_to_a_size_while_it_writes(tmp_path, monkeypatch):
    monkeypatch.setattr(logs, "MAX_BYTES", 3)
    with (log := tmp_path / "flower.log").open("ab", buffering=0) as output:
        for letter in b"abcde":
            output.write(bytes([letter]) * 4)
            logs.rotate_output(log)
        output.write(b"f")
    assert [path.read_text() for path in sorted(tmp_path.iterdir())] == ["f", "eeee", "dddd", "cccc"]
