"""Every MedMNIST set runs by name, shown on generated files of its shape."""

import numpy as np
import pytest

import fedward
from fedward_core.data import medmnist
from fedward_core.data.catalogue import SPLITS
from tests.support.studies import HEAD


@pytest.mark.slow
@pytest.mark.parametrize("name", medmnist._registry())
def test_a_study_runs_by_the_sets_name_alone(name, tmp_path, monkeypatch):
    about, random = medmnist._registry()[name], np.random.default_rng(0)
    classes = len(about["label"])
    shape = (28, 28, 28) if name.endswith("3d") else (28, 28, 3)[: 2 if about["n_channels"] == 1 else 3]
    labels = (
        random.integers(2, size=(24, classes)) if name == "chestmnist" else np.arange(24)[:, None] % classes
    )
    arrays = {f"{split}_images": random.integers(256, size=(24, *shape), dtype=np.uint8) for split in SPLITS}
    (tmp_path / ".medmnist").mkdir()
    np.savez(tmp_path / ".medmnist" / name, **arrays, **{f"{split}_labels": labels for split in SPLITS})
    monkeypatch.setenv("HOME", str(tmp_path))
    words = (*HEAD, f"data.medmnist={name}", "rounds=1", "report.baseline=false")
    run = fedward.simulate("demo", *words, out=tmp_path / "run", quiet=True)
    assert (run.summary.status, run.plan.settings.classes) == ("completed", tuple(about["label"].values()))
    assert run.plan.settings.task == {"chestmnist": "multilabel", "retinamnist": "ordinal"}.get(
        name, "multiclass"
    )
    assert run.plan.settings.model.input == ("volume" if name.endswith("3d") else "image")
