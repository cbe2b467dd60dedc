import csv
import json
import re
import stat
from urllib.parse import urlsplit

import psutil
import pytest

from fedward_core.data.catalogue import Catalogue
from fedward_core.events import EventLog
from fedward_core.summary import Summary
from tests.support.deployment import CLASSES, ROOT, SITES, follow_guide, is_alive
from tests.support.users import connect_as_another_user, hangs_up

pytestmark = [pytest.mark.deployment, pytest.mark.xdist_group("deployment")]


def test_the_first_study_completes_with_every_site(guided):
    guided.assert_sound("skin")
    assert Summary.load(guided.run("skin")).rounds_completed == 2
    assert (guided.run("skin") / "report.html").exists()
    assert set(guided.versions("skin")[2].contributors) == set(SITES)


def test_a_site_needs_three_commands_and_no_file():
    guide = (ROOT / "docs/deployment.md").read_text().partition("## A first study")[2].partition("### 5.")[0]
    commands = "".join(re.findall(r"# each site\n([^`]+)", guide)).splitlines()
    assert len(commands) == 3
    assert not any(".json" in command for command in commands)


def test_weights_and_evidence_came_over_the_connection(guided):
    (sent,) = (guided.hub / "weights").iterdir()
    assert all((guided.home(site).weights / sent.name).read_bytes() == sent.read_bytes() for site in SITES)
    assert any("The audit passed" in text and "remembered block" in text for text in guided.printed)


def test_a_round_costs_one_exchange(guided):
    events = EventLog(guided.run("skin")).read()
    assert [event.round for event in events if (event.kind, event.phase) == ("phase", "train")] == [0, 1, 2]


def assert_predicted(consortium, name):
    with (consortium.desk("north") / name).open() as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == len(list(consortium.desk("north").glob("images/benign/*")))
    assert all(sum(float(row[name]) for name in CLASSES) == pytest.approx(1, abs=1e-4) for row in rows)


def test_a_site_predicts_with_the_model(guided):
    assert_predicted(guided, "predictions.csv")


def test_status_shows_sites_studies_and_budget(guided):
    coordinator = next(text for text in guided.printed if text.startswith("The coordinator for"))
    assert (coordinator.count("online"), coordinator.count("completed")) == (3, 1)
    site = " ".join(guided.printed[-1].split())
    assert re.search(r"spent of 24\. That leaves 9[3-5]% of the budget", site), site
    assert site.count("finished") == 1
    status = json.loads(guided.fedward("north", "site status home --json"))
    assert status["connected"]
    assert status["studies"][0]["epsilon"] == pytest.approx(4, abs=0.1)


@pytest.fixture(scope="module")
def ensemble(consortium):
    follow_guide(consortium, "An ensemble")
    return consortium


@pytest.mark.slow
def test_the_ensemble_completes_with_every_site_and_predicts(ensemble):
    ensemble.assert_sound("ensemble")
    assert all(ensemble.versions("ensemble", site)[2].contributors == (site,) for site in SITES)
    assert_predicted(ensemble, "ensemble.csv")


@pytest.mark.slow
def test_prediction_asks_the_other_hospitals_models(ensemble):
    weights = Summary.load(ensemble.run("ensemble")).ensemble.weights
    asker, _, owner = sorted(SITES, key=weights.get)
    before = len(ensemble.log(owner, "answered"))
    ensemble.fedward(asker, "predict home images --out all.csv --study ensemble")
    answered = ensemble.log(owner, "answered")[before:]
    assert {line["asker"] for line in answered} == {asker}
    assert sum(line["images"] for line in answered) == len(list(ensemble.desk(asker).glob("images/*/*")))


@pytest.mark.slow
def test_a_rehearsal_set_up_with_files_reads_no_real_image_and_spends_nothing(own_consortium):
    follow_guide(own_consortium, "With files instead")
    assert Summary.load(own_consortium.run("trial")).generated_data
    for home in map(own_consortium.home, SITES):
        assert not home.budget.spent()
        images = Catalogue.load(home.files_of(own_consortium.plan("trial").study_id).catalogue_file).images
        assert images
        assert all(str(home.folder / "generated") in image for image in images)


def test_secrets_are_the_owners_alone_and_in_no_log_or_argument(guided):
    homes = [guided.hub, *(guided.home(site).folder for site in SITES)]
    exposed = [path.read_text() for path in guided.folder.rglob("*") if path.suffix in (".log", ".jsonl")]
    exposed += [" ".join(process.cmdline()) for process in processes_of(guided)]
    for home in homes:
        for path in (home, home / "identity.json", home / "tls.pem", home / "console-address"):
            assert not stat.S_IMODE(path.stat().st_mode) & 0o077
        secrets = [
            *(home / "identity.json").read_text().split('"')[5::4],
            (home / "tls.pem").read_text().split()[4],
        ]
        assert [len(secret) for secret in secrets] == [64] * 3
        secrets.append((home / "console-address").read_text().split("/")[3])
        assert not any(secret in text for secret in secrets for text in exposed)


def test_each_site_runs_flowers_supernode_and_everything_listens_on_loopback(guided):
    assert guided.process("hub", "flower-superlink")
    assert all(guided.process(site, "flower-supernode") for site in SITES)
    sockets = [each for process in processes_of(guided) for each in process.net_connections()]
    assert {each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN} == {"127.0.0.1"}


def test_another_user_can_use_no_port_but_the_gateway_and_the_consoles(guided):
    sockets = [each for process in processes_of(guided) for each in process.net_connections()]
    ports = {each.laddr.port for each in sockets if each.status == psutil.CONN_LISTEN}
    ports.remove(int(guided.address.rpartition(":")[2]))
    for address in guided.folder.glob("*/*/console-address"):
        ports.remove(urlsplit(address.read_text()).port)
    assert len(ports) >= 2 + 4 * len(SITES)
    assert [port for port in ports if not hangs_up(connect_as_another_user(port))] == []


def processes_of(consortium):
    own = [consortium.process(party) for party in ("hub", *SITES)]
    return list(filter(is_alive, [*own, *(child for each in own for child in each.children(recursive=True))]))
