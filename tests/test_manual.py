"""The manual says what the product does."""

import re
import shlex
import subprocess
import sys

import pytest

from fedward.cli import build_parser
from fedward_core.events import EventLog
from fedward_core.flower import launch
from fl_app.config import sweep_from
from tests.support.manual import PAGES, ROOT, blocks_in, key_rows
from tests.support.studies import HEAD, SMALL


def block_starting(page, first_line):
    return next(block for block in blocks_in(page) if block.startswith(first_line))


def test_table_of_keys_is_the_schema():
    assert "\n".join(key_rows()) in (ROOT / "docs/configuration.md").read_text()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
        assert (page.parent / target).exists(), target


COMMANDS = [
    line
    for page in PAGES
    for block in blocks_in(page)
    for line in block.replace("\\\n", " ").splitlines()
    if line.startswith("fedward ")
]


@pytest.mark.parametrize("line", COMMANDS)
def test_command_is_accepted(line, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my.yaml").write_text(block_starting("docs/configuration.md", "study: joint"))
    words = shlex.split(
        line.replace("=DIGEST", "=" + "a" * 64).partition(" > ")[0].rstrip("& "), comments=True
    )[1:]
    arguments = build_parser().parse_args(words)
    assert words[0] != "simulate" or sweep_from(arguments.overrides)


def test_installed_package_brings_its_own_model(tmp_path):
    (tmp_path / "my_models.py").write_text(block_starting("docs/extending.md", "# my_models.py"))
    (metadata := tmp_path / "mine-1.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: mine\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text("[fedward.models]\nmine = my_models\n")
    code = (
        "from fedward_core.models.checks import ModelSettings, check_trainable;"
        "check_trainable(ModelSettings(name='my_resnet'), 2, private_training=True)"
    )
    assert subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=False).returncode == 0


@pytest.mark.flower
@pytest.mark.slow
def test_strategy_and_hooks_run_in_someone_elses_app(tmp_path):
    (tmp_path / "my_app.py").write_text(block_starting("docs/extending.md", "# my_app.py"))
    overrides = " ".join([*SMALL, *HEAD, "training.deadline=200", f"out={tmp_path / 'run'}"])
    app = re.sub(r"fl_app\.(\w+):app", r"my_app:\1", launch.APP).replace(
        'overrides = ""', f'overrides = "{overrides}"'
    )
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "pyproject.toml").write_text(app)
    (tmp_path / "my_app.py").rename(tmp_path / "mine" / "my_app.py")
    with launch.superlink(["--insecure", "--simulation"]) as link:
        launch.wait_for_port(link.port, link.process, link.log)
        command = ["flwr", "run", tmp_path / "mine", "--stream"]
        output = subprocess.run(
            command, env=link.env, capture_output=True, text=True, timeout=300, check=True
        ).stdout
    assert "Adding up round 2" in output
    assert "'accuracy'" in output
    assert EventLog(tmp_path / "run").read()[-1].kind == "completed"
    assert (tmp_path / "run" / "summary.json").exists()
