"""A consortium of real processes, each party in a folder of its own, driven by the `fedward` command."""

import io
import itertools
import os
import re
import shlex
import shutil
import sqlite3
import subprocess
import time
from contextlib import ExitStack, chdir, closing, redirect_stderr, redirect_stdout, suppress
from functools import cache
from pathlib import Path
from unittest import mock

import psutil
import yaml
from PIL import Image

from clients.home import Home
from clients.site import Site
from contracts.history import History
from deployment.coordinator import plans
from deployment.coordinator.home import CoordinatorHome
from deployment.coordinator.presence import Presence
from deployment.coordinator.status import CoordinatorStatus
from deployment.link.cards import fingerprint_of, spelled
from deployment.site import confirming
from fedward import cli
from fedward_core.data.generated import generate
from fedward_core.events import EventLog
from fedward_core.flower import isolation
from fedward_core.logs import newest_first
from fedward_core.plan import Plan
from fedward_core.processes import free_port, kept, program
from fedward_core.store import digest_of

ROOT = Path(__file__).parents[2]
SITES = ("north", "south", "east")
CLASSES = ("benign", "malignant")
SMALL = "model.name=lenet ensemble.models=[] classes=[benign,malignant] report.baseline=false"
JOINT = f"kind=joint {SMALL} training.min_hospitals=2"
PATIENCE = 400
IMAGES = 120


def wait_for(condition, what, seconds=PATIENCE):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, f"Still waiting for {what}."
        time.sleep(0.2)
    return found


class Consortium(ExitStack):
    """A party is `hub`, the coordinator, or a site's name. `prefixes` puts a party's commands on its own host."""

    def __init__(self, folder, host="127.0.0.1", prefixes=None):
        super().__init__()
        self.folder, self.address, self.prefixes = folder, f"{host}:{free_port()}", prefixes or {}
        self.hub, self._keepers, self.program = folder / "hub" / "hub", {}, program("fedward")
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
        """The party's working directory. A site's holds its generated images and their table."""
        if not (desk := self.folder / party).exists():
            desk.mkdir()
            for name, content in _generated_data(party).items() if party != "hub" else ():
                (desk / name).parent.mkdir(parents=True, exist_ok=True)
                (desk / name).write_bytes(content)
        return desk

    def fedward(self, party, line, status=0, typed=""):
        """What the command printed. In this process, to import PyTorch once, unless the party has a host."""
        if party in self.prefixes:
            command = [*self.prefixes[party], program("fedward"), *shlex.split(line)]
            done = subprocess.run(
                command, cwd=self.desk(party), env=self.env, input=typed, capture_output=True, text=True
            )
            ended, output = done.returncode, done.stdout + done.stderr
        else:
            with (
                chdir(self.desk(party)),
                redirect_stdout(text := io.StringIO()),
                redirect_stderr(text),
                mock.patch("sys.stdin", io.StringIO(typed)),
            ):
                ended = cli.run(shlex.split(line))
            output = text.getvalue()
        assert ended == status, f"fedward {line}\n{output}"
        return output

    def start(self, party, line=None):
        line = line or (
            f"coordinator start hub --listen {self.address}" if party == "hub" else "site start home"
        )
        command = [*self.prefixes.get(party, ()), self.program, *shlex.split(line)]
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

    def invite(self, site, more=""):
        return self.fedward("hub", f"coordinator invite hub {shlex.quote(site)} {more}").split()[-1]

    def add(self, site, hospital=None, **policy):
        self.fedward(site, f"site init home --name {site} --hospital {hospital or site} --data labels.csv")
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
            for member in plan.members:
                self.home(site).confirm(member)
            self.fedward(site, f"site approve home {self.run(study)}/plan.json {spelled(plan.digest)}")

    def fingerprint(self, site):
        return fingerprint_of(self.home(site).card(0))

    def status(self, study):
        return next(
            each for each in CoordinatorStatus.of(CoordinatorHome(self.hub)).studies if each.name == study
        )

    def ending(self, study, seconds=PATIENCE):
        """Wait until the study has ended and the coordinator has turned away from it."""

        def ended():
            state = plans.ending_of(self.run(study))
            return (
                state in ("completed", "failed", "cancelled")
                and Presence.load(self.hub).conducting != study
                and state
            )

        return wait_for(ended, f'"{study}" to end', seconds)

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
        return list(newest_first(self.home(site).folder / "log.jsonl", event))[::-1]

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


def follow_guide(consortium, section, more=""):
    """Run the commands of one of the guide's sections, and return all that they printed.

    `more` is added to each `issue`.
    """
    guide = (
        (ROOT / "docs" / "deployment.md").read_text().partition(f"\n## {section}\n")[2].partition("\n## ")[0]
    )
    for name, content in re.findall(r"Save this as `(.+)`:\n\n```yaml\n([^`]+)```", guide):
        (consortium.desk("hub") / name).write_text(content)
    parties = {"coordinator": ["hub"], "each site": SITES, "one site": SITES[:1]}
    printed, study = [], None
    for who, block in re.findall(r"```sh\n# (.+)\n([^`]+)```", guide):
        for party, line in itertools.product(parties[who], block.splitlines()):
            line = re.sub(r"\S+:8443", consortium.address, line.removeprefix("fedward "))
            words = shlex.split(line := line if party == "hub" else line.replace("north", party))
            typed = ""
            if words[1] == "issue":
                study, line = words[3], f"{line} {more}"
            elif words[:2] == ["coordinator", "status"]:
                assert consortium.ending(study) == "completed", consortium.notes(study)
            elif "INVITATION" in words:
                line = line.replace("INVITATION", re.search(rf"For {party} .*\n(.*)", "".join(printed))[1])
            elif "FINGERPRINT" in words:
                line = line.replace("FINGERPRINT", printed[-1].split()[-1])
            elif words[1] == "approve":
                strangers = confirming.unconfirmed(consortium.home(party), consortium.plan(study)).values()
                typed = "\n".join(
                    [*(consortium.fingerprint(site.name) for site in strangers), "Dr Lee", "approve"]
                )
            _carry(consortium, party, words, study)
            if words[1] == "start":
                consortium.start(party, line)
            else:
                printed.append(consortium.fedward(party, line, typed=typed))
    assert printed
    return printed


def small_backbone(folder):
    """Words that give `study=joint` a small ViT's weights from a file, as tests download nothing."""
    import safetensors.torch
    import timm

    name = "vit_tiny_patch16_224"
    content = safetensors.torch.save(timm.create_model(name).state_dict())
    (file := folder / "vit.safetensors").write_bytes(content)
    pinned = f"model.weights_sha256={digest_of(content)} weights_file=[{file}]"
    return f"model.name={name} model.image_size=32 {pinned} rounds=2"


@cache
def _generated_data(site):
    tiles = generate(IMAGES, seed=sum(site.encode()), classes=2)
    files, rows = {}, ["image,label,patient"]
    for index, (image, label) in enumerate(zip(tiles.images, tiles.labels, strict=True)):
        Image.fromarray(image).save(content := io.BytesIO(), "PNG", compress_level=0)
        files[name := f"images/{CLASSES[label]}/{index}.png"] = content.getvalue()
        rows.append(f"{name},{CLASSES[label]},{site}-{index}")
    return files | {"labels.csv": "\n".join(rows).encode()}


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
