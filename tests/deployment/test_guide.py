import csv
import re
import stat

import psutil
import pytest

from fedward_core.data.catalogue import Catalogue
from fedward_core.events import EventLog
from fedward_core.summary import Summary
from tests.support.deployment import CLASSES, SITES, is_alive
from tests.support.users import connect_as_another_user, hangs_up

pytestmark = [pytest.mark.deployment, pytest.mark.xdist_group("deployment")]


@pytest.mark.parametrize("study", ["together", "ensemble"])
def test_the_guides_studies_complete_with_every_site(guided, study):
    guided.assert_sound(study)
    assert Summary.load(guided.run(study)).rounds_completed == 2
    assert (guided.run(study) / "report.html").exists()
    versions = [guided.versions(study, group)[2] for group in guided.plan(study).groups]
    assert sorted(site for version in versions for site in version.contributors) == sorted(SITES)


def test_a_round_costs_one_exchange(guided):
    events = EventLog(guided.run("together")).read()
    assert [event.round for event in events if event.phase == "train"] == [0, 1, 2]


def test_a_site_predicts_with_the_ensemble(guided):
    with (guided.desk("north") / "predictions.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == len(list(guided.desk("north").glob("images/benign/*")))
    assert all(sum(float(row[name]) for name in CLASSES) == pytest.approx(1, abs=1e-4) for row in rows)


def test_prediction_asks_the_other_hospitals_models(guided):
    weights = Summary.load(guided.run("ensemble")).ensemble.weights
    asker, _, owner = sorted(SITES, key=lambda site: weights[f"{site} hospital"])
    before = len(guided.log(owner, "answered"))
    guided.fedward(asker, "predict home images --out all.csv --study ensemble")
    answered = guided.log(owner, "answered")[before:]
    assert {line["asker"] for line in answered} == {asker}
    assert sum(line["images"] for line in answered) == len(list(guided.desk(asker).glob("images/*/*")))


def test_a_rehearsal_reads_no_real_image_and_spends_nothing(guided):
    trial, real = (
        guided.plan("trial").study_id,
        {guided.plan(name).study_id for name in ("together", "ensemble")},
    )
    for site in SITES:
        assert guided.spent[site].keys() == real
        home = guided.home(site)
        images = Catalogue.load(home.study_folder(trial) / "catalogue.json").images
        assert images
        assert Summary.load(guided.run("trial")).generated_data
        assert all(str(home.folder / "generated") in image for image in images)


def test_status_shows_sites_studies_and_budget(guided):
    coordinator = next(text for text in reversed(guided.printed) if text.startswith("The coordinator for"))
    assert (coordinator.count("online"), coordinator.count("completed")) == (3, 3)
    assert re.search(r"ε = 1[2-5]\S* spent of 24", guided.printed[-1])
    assert guided.printed[-1].count("finished") == 3


def test_secrets_are_the_owners_alone_and_in_no_log_or_argument(guided):
    homes = [guided.hub, *(guided.home(site).folder for site in SITES)]
    exposed = [path.read_text() for path in guided.folder.rglob("*") if path.suffix in (".log", ".jsonl")]
    exposed += [" ".join(process.cmdline()) for process in processes_of(guided)]
    for home in homes:
        for path in (home, home / "identity.json", home / "tls.pem"):
            assert not stat.S_IMODE(path.stat().st_mode) & 0o077
        secrets = [
            *(home / "identity.json").read_text().split('"')[5::4],
            (home / "tls.pem").read_text().split()[4],
        ]
        assert [len(secret) for secret in secrets] == [64] * 3
        assert not any(secret in text for secret in secrets for text in exposed)


def test_each_site_runs_flowers_supernode_and_everything_listens_on_loopback(guided):
    assert guided.process("hub", "flower-superlink")
    assert all(guided.process(site, "flower-supernode") for site in SITES)
    sockets = [each for process in processes_of(guided) for each in process.net_connections()]
    assert {each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN} == {"127.0.0.1"}


def test_another_user_can_use_no_port_but_the_gateway(guided):
    sockets = [each for process in processes_of(guided) for each in process.net_connections()]
    ports = {each.laddr.port for each in sockets if each.status == psutil.CONN_LISTEN}
    ports.remove(int(guided.address.rpartition(":")[2]))
    assert len(ports) >= 2 + 4 * len(SITES)
    assert [port for port in ports if not hangs_up(connect_as_another_user(port))] == []


def processes_of(consortium):
    own = [consortium.process(party) for party in ("hub", *SITES)]
    return list(filter(is_alive, [*own, *(child for each in own for child in each.children(recursive=True))]))
