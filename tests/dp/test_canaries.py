"""An empirical audit in one training run (Steinke, Nasr and Jagielski, 2023), through a whole study."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from scipy import optimize, stats

from clients.local_data import model_of, start_of
from clients.versions import open_version
from fedward_core.data.sources import read_catalogue
from fedward_core.dp import randomness
from fedward_core.inputs import INPUTS
from fedward_core.settings import DataSettings
from fedward_core.tasks import TASKS
from fedward_core.training.inputs import Inputs
from tests.support.cases import write_case
from tests.support.studies import JOINT, run_study, site_of

CANARIES, GUESSES, CLAIM = 300, 120, 1.0
PLACEMENTS = {
    "sites": ("training.batch_size=25",),
    "shared": ("privacy.noise=shared", "training.exchange=gradients", "training.batch_size=null"),
    "coordinator": ("privacy.noise=coordinator", "training.exchange=gradients", "training.batch_size=null"),
}
LABELS = {"multiclass": ("0", "1"), "multilabel": ("a|b", "c", "b"), "ordinal": ("0", "1", "2")}
# The attack needs more trained weights than canaries, so the frozen backbone gives many features.
FROZEN = (
    "model.name=test_vit",
    "model.image_size=32",
    "model.train=head",
    "model.feature_blocks=[0,1,2,3,4,5]",
)
MODELS = {
    "image": (),
    "images": (*FROZEN, "model.centre=true"),
    "volume": ("model.name=net3d", "model.image_size=16"),
}
AUDITS = [
    *((placement, "multiclass", "image") for placement in PLACEMENTS),
    *(
        pytest.param("shared", task, "image", marks=pytest.mark.slow)
        for task in TASKS
        if task != "multiclass"
    ),
    *(
        pytest.param("shared", "multiclass", input, marks=pytest.mark.slow)
        for input in INPUTS
        if input != "image"
    ),
]


def write_canary(folder, input, index, random):
    if input != "image":
        return write_case(folder, input, index)
    Image.fromarray(random.choice(np.uint8([0, 255]), (28, 28, 3))).save(folder / f"{index}.png")
    return str(folder / f"{index}.png")


def audited_epsilon(tmp_path, placement, task, input):
    """Plant each canary by a coin toss, then guess from the finished model which were planted."""
    random = np.random.default_rng(0)
    planted = random.random(CANARIES) < 0.5
    labels = np.resize(LABELS[task], CANARIES)
    images = [write_canary(tmp_path, input, index, random) for index in range(CANARIES)]
    rows = [
        f"{images[n]},{labels[n]},{'train' if planted[n] else ('val', 'test')[n % 3 % 2]}"
        for n in range(CANARIES)
    ]
    (tmp_path / "labels.csv").write_text("\n".join(["image,label,split", *rows]))
    settings = (
        f"task={task}",
        *MODELS[input],
        "rounds=3",
        "training.learning_rate=0.02",
        "training.augment=false",
        f"privacy.epsilon={CLAIM}",
    )
    run = run_study(
        tmp_path, *JOINT, *PLACEMENTS[placement], *settings, f"data.path={tmp_path / 'labels.csv'}"
    )

    home = site_of(run).home
    finished = open_version(home, run)[1]
    model, start = model_of(site := site_of(run)), start_of(site)
    start = replace(start, centre=finished.state.centre)
    network, inputs = start.load_into(model).private.eval(), Inputs(model, images, tmp_path)
    gradients = []
    table = read_catalogue(DataSettings(path=str(tmp_path / "labels.csv")), task=task)
    for index, label in enumerate(torch.from_numpy(table.labels)):
        loss = model.task.loss(network(inputs.take(np.array([index]))), label[None])
        gradient = torch.cat(
            [part.flatten() for part in torch.autograd.grad(loss, network.trainable().values())]
        )
        gradients.append((gradient / gradient.norm()).numpy())
    # The attacker knows every canary, and solves for how much of each the model moved by.
    gradients = np.array(gradients, np.float64)
    shares = np.linalg.solve(gradients @ gradients.T, gradients @ (start.weights - finished.state.weights))
    ranked = planted[np.argsort(shares)]
    right = int((~ranked[: GUESSES // 2]).sum() + ranked[-GUESSES // 2 :].sum())

    def surprise(epsilon):  # δ = 1e-5 would lower the bound slightly, so this is the stricter check.
        return stats.binom.sf(right - 1, GUESSES, 1 / (1 + np.exp(-epsilon))) - 0.05

    return optimize.brentq(surprise, 0, 20) if surprise(0) < 0 else 0.0


@pytest.mark.parametrize(("placement", "task", "input"), AUDITS)
def test_canaries_bound_epsilon_below_the_claim(tmp_path, placement, task, input):
    assert audited_epsilon(tmp_path, placement, task, input) < CLAIM


@pytest.mark.parametrize(("placement", "task", "input"), AUDITS)
def test_canaries_exceed_the_claim_without_noise(tmp_path, placement, task, input, monkeypatch):
    monkeypatch.setattr(
        randomness,
        "gaussian",
        lambda count, arrays=np, device="cpu": arrays.zeros(count, dtype=arrays.float64, device=device),
    )
    assert audited_epsilon(tmp_path, placement, task, input) > CLAIM
