"""What must hold for cases of several images and for volumes, with each kind of model."""

import runpy
import tracemalloc

import numpy as np
import pytest
import torch
from PIL import Image

from fedward.export.folder import write_model
from fedward_core.errors import ModelError
from fedward_core.inputs import input_for
from fedward_core.models.checks import check_patient_gradients
from fedward_core.settings import ModelSettings
from fedward_core.training import local
from fedward_core.training.inputs import Examples, Inputs
from fl_app.config import settings_from
from tests.support.cases import write_case
from tests.support.examples import awaken, model_of

MODELS = {
    "tiles": {"name": "lenet", "input": "images", "train": "head"},
    "views": {"name": "lenet", "input": "volume", "train": "head"},
    "projections": {"name": "lenet", "input": "volume"},
    "voxels": {"name": "net3d", "input": "volume"},
}


@pytest.fixture(params=MODELS)
def model(request):
    return awaken(model_of(**MODELS[request.param], image_size=16, decoding=2))


@pytest.fixture
def cases(model, tmp_path):
    return [write_case(tmp_path, model.settings.input, number) for number in range(6)]


def test_one_patient_changes_no_others_input_and_moves_the_sum_by_at_most_the_clip(model, cases, tmp_path):
    patients, labels, clip = np.array([0, 0, 0, 1, 2, 2]), np.array([1, 1, 1, 0, 2, 3]), 1e-3

    def seen(kept, cache):
        inputs = Inputs(model, [cases[row] for row in kept], tmp_path / cache)
        examples = Examples(inputs, labels[kept], np.unique(patients[kept], return_inverse=True)[1])
        total = local.gradient_sum(model, examples, None, clip=clip, augment=False)
        return inputs.take(np.arange(len(kept))), total

    everyone, whole = seen(np.arange(6), "all")
    assert len(everyone.unique(dim=0)) == 6
    for patient in range(3):
        kept = np.flatnonzero(patients != patient)
        others, total = seen(kept, f"without-{patient}")
        assert others.equal(everyone[kept])
        assert 0.9 * clip < np.linalg.norm(whole - total) <= clip


def test_an_export_reads_a_case_and_answers_as_the_study_does(model, cases, tmp_path):
    write_model(tmp_path / "export", model)
    (tmp_path / "export" / "config.json").write_text('{"classes": [], "priors": null}')
    exported = runpy.run_path(str(tmp_path / "export" / "model.py"))
    answers = [exported["load"]()(exported["read"](case)[None]).softmax(1)[0] for case in cases[:2]]
    expected = local.predict(model, Inputs(model, cases[:2], tmp_path / "cache"))
    assert np.array(answers) == pytest.approx(expected, abs=1e-3)


def test_a_case_counts_as_the_mean_of_its_images(tmp_path):
    case = write_case(tmp_path, "images", 2)
    whole, single = (model_of("lenet", train="head", input=input) for input in ("images", "image"))
    images = input_for(whole.settings).images_of(case)
    mean = Inputs(single, images, tmp_path).take(np.arange(len(images))).mean(0)
    assert len(images) == 4
    assert Inputs(whole, [case], tmp_path).take(np.array([0]))[0].allclose(mean / mean.norm(), atol=1e-6)


def test_memory_does_not_grow_with_a_cases_tiles(tmp_path):
    for number in range(200):
        Image.new("RGB", (4, 4), (number, 0, 0)).save(tmp_path / f"{number}.bmp")
    reading = input_for(ModelSettings(input="images", image_size=128))
    next(reading.views(f"{tmp_path}/"))
    tracemalloc.start()
    reading.pool(view.ravel() for view in reading.views(f"{tmp_path}/"))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50 * 128 * 128 * 3


def test_other_slices_never_get_cached_features(tmp_path):
    case = write_case(tmp_path, "volume", 0)
    models = (model_of("lenet", train="head", input="volume", slices=count) for count in (1, 3))
    first, second = (Inputs(model, [case], tmp_path).take(np.array([0])) for model in models)
    assert not first.allclose(second)


@pytest.mark.parametrize("side", [16, 19])
def test_the_3d_network_trains_privately_and_equals_its_2d_form(side):
    model = model_of("net3d", input="volume", image_size=side)
    check_patient_gradients(model)
    cubes, flat = torch.randn(2, side, side, side), model.for_encryption()
    assert not any(isinstance(layer, torch.nn.Conv3d) for layer in flat.modules())
    assert flat(cubes).allclose(model(cubes), atol=1e-5)


@pytest.mark.parametrize(
    ("settings", "remedy"),
    [
        ({"name": "lenet", "input": "images"}, "model.train=head"),
        ({"name": "net3d"}, "takes volumes"),
        ({"name": "net3d", "input": "volume", "train": "head"}, "train=all"),
    ],
)
def test_a_model_that_does_not_fit_the_input_is_refused(settings, remedy):
    with pytest.raises(ModelError, match=remedy):
        model_of(**settings)


def test_the_joint_study_caps_the_size_of_volumes_only():
    study = settings_from(["study=joint"]).study()
    assert [study.for_input(input).model.image_size for input in ("images", "volume")] == [224, 112]
