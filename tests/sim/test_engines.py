"""Choosing an engine, fitting it to the machine, and the engine in one process."""

import os
import shutil
import threading
import time

import numpy as np
import pytest
from flwr.app import Message, RecordDict
from PIL import Image

import fedward
from fedward import cli
from fedward_core import cores
from fedward_core.errors import DataError, StudyError
from fedward_core.flower import ray_backend
from fedward_core.rounds.gradients import GradientsRound
from sim import engines
from sim.local_grid import LocalGrid
from strategies.round import Round
from tests.support.plans import plan_of
from tests.support.studies import HEAD, JOINT, SMALL, create, site_of

LARGE = (*JOINT, "model.image_size=224", "rounds=100")


@pytest.mark.parametrize(
    ("settings", "core_count", "gpus", "cluster", "expected"),
    [
        (JOINT, 64, [0, 1], False, "process"),
        (LARGE, 2, [0], False, "process"),
        (LARGE, 16, [], False, "flower"),
        (LARGE, 2, [0, 1], False, "flower"),
        (JOINT, 2, [], True, "flower"),
    ],
)
def test_flower_is_chosen_where_its_start_up_pays(settings, core_count, gpus, cluster, expected, monkeypatch):
    monkeypatch.setattr(engines, "usable_cores", lambda: core_count)
    monkeypatch.setattr("fedward_core.training.hardware.usable_gpus", lambda: gpus)
    if cluster:
        monkeypatch.setenv("RAY_ADDRESS", "127.0.0.1:6379")
    assert engines.choose_engine(plan_of(*settings)) == expected


@pytest.mark.parametrize(
    ("own", "files", "expected"),
    [
        ("0::/", {"cpu.max": "max 100000"}, 8),
        ("0::/", {"cpu.max": "250000 100000"}, 2),
        ("0::/", {"cpu.max": "50000 100000"}, 1),
        ("0::/jobs/7", {"jobs/cpu.max": "300000 100000", "jobs/7/cpu.max": "max 100000"}, 3),
        (
            "3:cpu,cpuacct:/gone",
            {"cpu,cpuacct/cpu.cfs_quota_us": "400000", "cpu,cpuacct/cpu.cfs_period_us": "100000"},
            4,
        ),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 8),
    ],
)
def test_cpu_quota_limits_the_usable_cores(own, files, expected, tmp_path, monkeypatch):
    for name, content in (files | {"own": own}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content + "\n")
    monkeypatch.setattr(cores, "CGROUPS", tmp_path)
    monkeypatch.setattr(cores, "OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)))
    assert cores.usable_cores() == expected


def test_ray_gets_no_site_larger_than_the_machine_and_shares_out_the_gpus():
    flowers_default = {"client_resources": {"num_cpus": 2, "num_gpus": 0.0}, "init_args": {}}
    assert ray_backend.fitted(flowers_default, cores=1, gpus=0)["client_resources"]["num_cpus"] == 1
    fitted = ray_backend.fitted(flowers_default, cores=12, gpus=2)
    assert (fitted["client_resources"]["num_gpus"], fitted["init_args"]) == (
        0.333,
        {"num_cpus": 12, "num_gpus": 2},
    )


def test_ray_sees_just_the_chosen_gpu_and_a_folder_short_enough_for_its_sockets(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,6")
    monkeypatch.setenv("RAY_TMPDIR", str(tmp_path / ("long" * 10)))
    values = ray_backend._for_ray([1])
    assert (values["CUDA_VISIBLE_DEVICES"], values["FEDWARD_DEVICE"]) == ("6", "cuda")
    assert len(values["RAY_TMPDIR"]) <= ray_backend.LONGEST_RAY_FOLDER


def test_sites_work_side_by_side_and_are_cut_short_when_the_engine_stops():
    both, before = threading.Barrier(2, timeout=30), threading.active_count()

    def app(message, context):
        both.wait()
        while context.node_id == 3:
            time.sleep(0.01)
        return Message(RecordDict(), reply_to=message)

    with LocalGrid(app, sites=2, at_once=2, on_start=lambda: None) as grid:
        ids = grid.push_messages([Message(RecordDict(), node, "query") for node in grid.get_node_ids()])
        while not (replies := grid.pull_messages(ids)):
            pass
    assert [reply.metadata.src_node_id for reply in replies] == [2]
    assert threading.active_count() == before


def test_killed_simulation_resumes_without_drawing_any_noise_twice(tmp_path, monkeypatch, capsys):
    run, computed, close, contribute = tmp_path / "run", [], Round.close, GradientsRound.contribute

    def killed(round_):
        if round_.terms.round == 2:  # Every site has paid for it and answered.
            raise KeyboardInterrupt
        return close(round_)

    def counted(kind, trainer, state, round_):
        computed.append((trainer.member.name, round_))
        return contribute(kind, trainer, state, round_)

    monkeypatch.setattr(GradientsRound, "contribute", counted)
    with monkeypatch.context() as patch:
        patch.setattr(Round, "close", killed)
        assert cli.run(["simulate", f"out={run}", *SMALL, *HEAD, "rounds=12", "training.deadline=60"]) == 130
    assert cli.run(["simulate", "--resume", str(run), "rounds=5"]) == 1
    capsys.readouterr()
    assert cli.run(["simulate", "--resume", str(run)]) == 0
    assert capsys.readouterr().out.count("Round ") <= 7
    assert len(computed) == len(set(computed)) == 3 * 12
    finished = fedward.Run(run)
    assert (finished.summary.rounds_completed, len(finished.versions())) == (12, 13)
    assert 7.9 < site_of(run).epsilon <= 8
    assert finished.audit().ok
    assert cli.run(["simulate", "--resume", str(run)]) == 0
    assert cli.run(["simulate", "--resume", str(tmp_path)]) == 1


def test_failed_study_names_its_cause(tmp_path):
    with pytest.raises(StudyError, match=r"raise encryption\.range"):
        fedward.simulate("demo", *SMALL, *JOINT, "encryption.range=1e-9", out=tmp_path / "run", quiet=True)
    assert fedward.Run(tmp_path / "run").summary.status == "failed"


def test_study_without_privacy_repeats_exactly(tmp_path):
    settings = (*SMALL, *JOINT, "privacy.enabled=false", "data.generated=150", "training.deadline=60")
    runs = [fedward.simulate("demo", *settings, out=tmp_path / name, quiet=True) for name in "ab"]
    assert np.array_equal(*(run.model()[1].state.weights for run in runs))


def test_copy_under_another_id_is_refused_even_when_dealt_to_another_hospital(tmp_path):
    generator, rows = np.random.default_rng(0), ["image,label,hospital,split"]
    for number in range(9):
        Image.fromarray(generator.integers(0, 255, (28, 28, 3), np.uint8)).save(tmp_path / f"{number}.png")
        rows.append(f"{number}.png,{'ab'[number % 2]},{'xyz'[number % 3]},train")
    shutil.copy(tmp_path / "0.png", tmp_path / "1.png")
    (tmp_path / "labels.csv").write_text("\n".join(rows))
    with pytest.raises(DataError, match=r"row 3: it is a duplicate of labels\.csv row 2"):
        create(tmp_path, *JOINT, f"data.path={tmp_path / 'labels.csv'}")
