"""A consortium of real processes, each party in a folder of its own, driven by the `fedward` command."""

import io
import json
import os
import re
import shlex
import shutil
import sqlite3
import subprocess
import time
from contextlib import ExitStack, chdir, closing, redirect_stderr, redirect_stdout, suppress
from pathlib import Path

import psutil
import yaml
from PIL import Image

from clients.home import Home
from clients.site import Site
from contracts.history import History
from deployment.coordinator import plans
from deployment.link.cards import spelled
from fedward import cli
from fedward_core.data.generated import generate
from fedward_core.events import EventLog
from fedward_core.files import whole_lines
from fedward_core.flower import isolation
from fedward_core.plan import Plan
from fedward_core.processes import free_port, kept, program

ROOT = Path(__file__).parents[2]
SITES = ("north", "south", "east")
CLASSES = ("benign", "malignant")
SMALL = "model.name=lenet ensemble.models=[] classes=[benign,malignant] report.baseline=false"
JOINT = f"kind=joint {SMALL} training.min_hospitals=2"
PATIENCE = 400


def wait_for(condition, what, seconds=PATIENCE):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, f"Still waiting for {what}."
        time.sleep(0.1)
    return found


class Consortium(ExitStack):
    """A party is `hub`, the coordinator, or a site's name. `prefixes` puts a party's commands on its own host."""

    def __init__(self, folder, host="127.0.0.1", prefixes=None):
        super().__init__()
        self.folder, self.address, self.prefixes = folder, f"{host}:{free_port()}", prefixes or {}
        self.hub, self._keepers = folder / "hub" / "hub", {}
        (faults := folder / "faults").mkdir()
        (faults / "sitecustomize.py").write_text(
            f"from tests.support.faults import arm\narm({str(faults)!r})"
        )
        self.env = isolation.environment(folder) | {
            "OMP_NUM_THREADS": "1",
            "PYTHONPATH": f"{faults}{os.pathsep}{ROOT}",
        }

    def __exit__(self, *details):
        for keeper in self._keepers.values():  # All at once is quicker than in turn.
            keeper.terminate()
        return super().__exit__(*details)

    def desk(self, party):
        """The party's working directory. A site's holds its generated images."""
        if not (desk := self.folder / party).exists():
            desk.mkdir()
            tiles = generate(120, seed=sum(party.encode()), classes=2)
            for index, (image, label) in enumerate(zip(tiles.images, tiles.labels, strict=True)):
                if party != "hub":
                    (desk / "images" / CLASSES[label]).mkdir(parents=True, exist_ok=True)
                    Image.fromarray(image).save(desk / "images" / CLASSES[label] / f"{index}.png")
        return desk

    def fedward(self, party, line, status=0):
        """What the command printed. In this process, to import PyTorch once, unless the party has a host."""
        if party in self.prefixes:
            command = [*self.prefixes[party], program("fedward"), *shlex.split(line)]
            done = subprocess.run(command, cwd=self.desk(party), env=self.env, capture_output=True, text=True)
            ended, output = done.returncode, done.stdout + done.stderr
        else:
            with chdir(self.desk(party)), redirect_stdout(text := io.StringIO()), redirect_stderr(text):
                ended = cli.run(shlex.split(line))
            output = text.getvalue()
        assert ended == status, f"fedward {line}\n{output}"
        return output

    def start(self, party, line=None):
        line = line or (
            f"coordinator start hub --listen {self.address}" if party == "hub" else "site start home"
        )
        command = [*self.prefixes.get(party, ()), program("fedward"), *shlex.split(line)]
        log = self.folder / f"{party}.log"
        listening = log.read_text().count("listens") if log.exists() else 0
        with chdir(self.desk(party)):
            self._keepers[party] = self.enter_context(kept(command, log=log, env=self.env, grace=20))
        if party == "hub":
            wait_for(lambda: log.read_text().count("listens") > listening, "the gateway")

    def process(self, party, word=None):
        """The party's own process, or the one under it whose command has `word`."""
        keeper = psutil.Process(self._keepers[party].pid)
        for process in keeper.children(recursive=word is not None):
            with suppress(psutil.Error):
                command = " ".join(process.cmdline())
                if (word or "") in command and "fedward_core.processes" not in command:
                    return process
        return None

    def stop(self, party, *, kill=False):
        """Returns once nothing of the party is left."""
        own = self.process(party)
        family = [own, *own.children(recursive=True)]
        own.kill() if kill else own.terminate()
        wait_for(lambda: not any(map(is_alive, family)), f"the processes of {party} to end")

    def create(self, *sites, **policy):
        self.fedward("hub", f"coordinator init hub {self.address}")
        self.start("hub")
        for site in sites:
            self.add(site, **policy)
            self.start(site)

    def add(self, site, hospital=None, **policy):
        self.fedward(
            site,
            f"site init home --name {site} --hospital {hospital or site} --data images --accept-unit image",
        )
        self.allow(site, **policy)
        self.enrol(site)

    def enrol(self, site, hub=None):
        hub = hub or self.hub
        self.fedward(site, f"site join home {hub}/consortium.json")
        self.fedward(site, "site card home --out card.json")
        self.fedward("hub", f"coordinator admit {hub} {self.desk(site)}/card.json")

    def allow(self, site, **policy):
        path = self.home(site).folder / "site.yaml"
        settings = yaml.safe_load(path.read_text())
        settings["policy"] |= {"min_hospitals": 2, "max_epsilon_total": None} | policy
        (draft := path.with_suffix(".new")).write_text(yaml.safe_dump(settings))
        draft.replace(path)

    def issue(self, study, words):
        self.fedward("hub", f"coordinator issue hub {study} {words}")

    def approve(self, study, *sites):
        plan = self.plan(study)
        for site in sites or plan.public_keys:
            self.fedward(site, f"site approve home {self.run(study)}/plan.json {spelled(plan.digest)}")

    def ending(self, study, seconds=PATIENCE):
        """Wait until the study has ended and the coordinator has turned away from it."""
        run, log = self.run(study), self.folder / "hub.log"

        def announced():
            last = re.findall(rf'(Conducting )?"{study}"(\.| completed| failed)', log.read_text())[-1:]
            return last and not last[0][0] and plans.ending_of(run)

        return wait_for(announced, f'"{study}" to end', seconds)

    def fault(self, party, study, when, what):
        (order := self.folder / "faults" / f"{party}-{study}-{when}").write_text(what)
        return order

    def reach(self, order):
        wait_for(order.with_suffix(".reached").exists, order.name)

    def home(self, site):
        return Home(self.desk(site) / "home")

    def site(self, site, study):
        return Site(self.home(site), self.plan(study))

    def run(self, study):
        return self.hub / "studies" / study

    def plan(self, study):
        return Plan.load(self.run(study) / "plan.json")

    def notes(self, study):
        return "\n".join(event.text for event in EventLog(self.run(study)).read())

    def versions(self, study, group="all"):
        return {version.round: version for version in History.load(self.run(study)).versions(group)}

    def log(self, site, event):
        lines = map(json.loads, whole_lines(self.home(site).folder / "log.jsonl"))
        return [line for line in lines if line["event"] == event]

    def assert_sound(self, study):
        """It completed, passes an audit against every site's memory, and nothing left a site uncharged or twice."""
        plan = self.plan(study)
        assert self.ending(study) == "completed", self.notes(study)
        homes = " ".join(f"--home {self.home(site).folder}" for site in plan.public_keys)
        self.fedward("hub", f"audit {self.run(study)} {homes}")
        versions = [
            version for group in plan.training_groups for version in self.versions(study, group).values()
        ]
        assert all(version.final for version in versions)
        for site in plan.public_keys:
            with closing(sqlite3.connect(self.home(site).budget.path)) as budget:
                query = "SELECT release FROM charges WHERE study = ?"
                charged = {release for (release,) in budget.execute(query, (plan.study_id,))}
            released = [
                line["release"] for line in self.log(site, "released") if line["study"] == plan.study_id
            ]
            assert len(released) == len(set(released))
            assert {f"round {each.round}" for each in versions if site in each.contributors} | {
                *released
            } <= charged


def follow_guide(consortium):
    """Run the walk-through's commands, and carry the public files between the parties. Returns all they printed."""
    guide = (
        (ROOT / "docs" / "deployment.md").read_text().partition("## Walk-through")[2].partition("\n## ")[0]
    )
    parties = {"coordinator": ["hub"], "each site": SITES, "one site": SITES[:1]}
    printed, study = [], None
    for who, block in re.findall(r"```sh\n# (.+)\n([^`]+)```", guide):
        for party in parties[who]:
            for line in block.splitlines():
                line = re.sub(r"\S+:8443", consortium.address, line.removeprefix("fedward "))
                words = shlex.split(line := line if party == "hub" else line.replace("north", party))
                if words[1] == "issue":
                    study = words[3]
                elif words[:2] == ["coordinator", "status"]:
                    assert consortium.ending(study) == "completed", consortium.notes(study)
                elif words[1] == "approve":
                    line = line.replace("FINGERPRINT", printed[-1].split()[-1])
                _carry(consortium, party, words, study)
                if words[1] == "start":
                    consortium.start(party, line)
                else:
                    printed.append(consortium.fedward(party, line))
    return printed


def _carry(consortium, party, words, study):
    desk = consortium.desk(party)
    if "consortium.json" in words:
        shutil.copy(consortium.hub / "consortium.json", desk)
    if "plan.json" in words:
        shutil.copy(consortium.run(study) / "plan.json", desk)
    if "admit" in words:
        for site in SITES:
            shutil.copy(consortium.desk(site) / f"{site}.card.json", desk)
    if words[0] == "audit" and party != "hub":
        shutil.copytree(consortium.run(study), desk / study)


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
