import subprocess
import sys

import pytest

from fedward import cli


def test_existing_out_is_never_overwritten(tmp_path, capsys):
    (tmp_path / "notes.txt").write_text("mine")
    assert cli.run(["simulate", f"out={tmp_path}"]) == 1
    assert "never overwritten" in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        (["round=3"], 'Did you mean "rounds"'),
        (["data.path=no/such/labels.csv"], "not a file or a folder"),
        (["study=joint"], "data.path"),
        (
            ["data.generated=100", "ensemble.models=[swin_tiny_patch4_window7_224]", "model.image_size=64"],
            "encrypt",
        ),
    ],
)
def test_refused_study_names_its_cause_and_leaves_nothing(tmp_path, capsys, overrides, cause):
    assert cli.run(["simulate", f"out={tmp_path / 'run'}", *overrides]) == 1
    assert cause in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("command", ["audit", "versions", "report"])
def test_folder_that_is_no_run_is_refused(tmp_path, capsys, command):
    assert cli.run([command, str(tmp_path)]) == 1
    assert "neither a run nor a site's home" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("words", "meant"),
    [("predcit", "predict"), ("cache claer", "clear"), ("export run --model adpted", "adapted")],
)
def test_a_mistyped_word_gets_a_suggestion(capsys, words, meant):
    with pytest.raises(SystemExit, match="2"):
        cli.run(words.split())
    assert f"maybe you meant '{meant}'" in capsys.readouterr().err


def test_help_imports_nothing_heavy():
    code = "import sys, fedward.cli; fedward.cli.build_parser(); print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    ).stdout.split()
    assert not {"numpy", "pydantic", "torch", "flwr", "rich"} & set(loaded)


def test_settings_may_follow_an_option(capsys):
    assert cli.run(["simulate", "seed=1", "--dry-run", "round=3"]) == 1
    assert 'Did you mean "rounds"' in capsys.readouterr().err


@pytest.mark.slow
def test_a_command_that_loaded_timm_says_only_its_own_words():
    code = """import atexit, sys, fedward.cli
def run():
    import timm
    atexit.register(print, "cleaned up", file=sys.stderr)
fedward.cli.run = run
fedward.cli.main()"""
    assert subprocess.run([sys.executable, "-c", code], capture_output=True).stderr == b"cleaned up\n"
