import copy
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import numpy as np
import pytest
import torch
from scipy import stats

from fedward_core.dp.mechanism import Mechanism
from fedward_core.settings import TrainingSettings
from fedward_core.training.hardware import Hardware
from fedward_core.training.inputs import Inputs
from fedward_core.training.local import gradient_sum, predict, train
from fedward_core.training.optimiser import Optimiser
from tests.support.examples import awaken, examples_for, model_of
from tests.support.hub import FakeHub

PLAIN_STEP = TrainingSettings(learning_rate=1, momentum=0, augment=False)


@dataclass(frozen=True)
class Watched(Mechanism):
    samples: list = field(default_factory=list)
    totals: list = field(default_factory=list)
    released: list = field(default_factory=list)

    def sample(self, patients):
        self.samples.append((patients, super().sample(patients)))
        return self.samples[-1][1]

    def add_noise(self, total, arrays):
        noised = super().add_noise(total, arrays)
        self.totals.append(total.cpu().numpy().copy())
        self.released.append(noised.cpu().numpy().copy())
        return noised


def accuracy(model, folder):
    held_out = examples_for(model, folder, 200, seed=1)
    return (predict(model, held_out.inputs).argmax(1) == held_out.labels).mean()


@pytest.mark.parametrize("name", ["lenet", "mini_resnet", "net"])
def test_small_models_learn_privately_from_scratch_in_a_few_dozen_steps(name, tmp_path):
    model = model_of(name)
    settings = TrainingSettings(optimiser="adam", learning_rate=0.005)
    train(model, examples_for(model, tmp_path, 400), settings, mechanism=Mechanism(1, 1, 0.2, 30), size=400)
    assert accuracy(model, tmp_path) > 0.5


def test_ordinary_training_learns_and_updates_statistics(tmp_path):
    model = model_of("mini_resnet", private=False)
    before = model.vector()
    settings = TrainingSettings(learning_rate=0.05, batch_size=16, local_epochs=3)
    train(model, examples_for(model, tmp_path, 300), settings, mechanism=None, size=300, seed=0)
    assert accuracy(model, tmp_path) > 0.7
    assert (model.vector() != before)[model.parameter_count :].all()
    assert not model.private.training
    assert all(values.is_contiguous() for values in model.state_dict().values())


def test_step_is_the_noised_sum_of_the_sampled_patients_over_the_declared_size(tmp_path):
    model = model_of("lenet")
    examples, start = examples_for(model, tmp_path, 60), copy.deepcopy(model)
    mechanism = Watched(0.5, 2, 0.5, 1)
    train(model, examples, PLAIN_STEP, mechanism=mechanism, size=1000)
    ((population, sample),) = mechanism.samples
    assert population == len(set(examples.patients)) < 60
    assert np.array_equal(mechanism.totals[0], gradient_sum(start, examples, sample, clip=0.5, augment=False))
    assert np.allclose(start.vector() - model.vector(), mechanism.released[0] / 500, atol=1e-7)


@pytest.mark.parametrize("count", [0, 5])
def test_empty_samples_still_take_every_noised_step(count, tmp_path):
    model = model_of("lenet")
    before, mechanism = model.vector(), Watched(1, 3, 1e-12, 4)
    train(model, examples_for(model, tmp_path, count), PLAIN_STEP, mechanism=mechanism, size=10**12)
    assert len(mechanism.samples) == len(mechanism.totals) == 4
    assert np.std(model.vector() - before) == pytest.approx(3 * 4**0.5, rel=0.05)


@pytest.mark.parametrize("scope", ["all", "last", "lora", "head"])
@pytest.mark.parametrize("name", ["test_vit", "test_resnet"])
def test_every_trainable_parameter_moves_by_its_gradient_and_nothing_else_does(name, scope, tmp_path):
    model = awaken(model_of(name, image_size=32, train=scope))
    before = copy.deepcopy(model.private.state_dict())
    train(model, examples_for(model, tmp_path, 6), PLAIN_STEP, mechanism=Mechanism(100, 0, 1, 1), size=1)
    moved = {name for name, values in model.private.state_dict().items() if not values.equal(before[name])}
    assert moved == set(model.private.trainable())


def test_private_steps_leave_statistics_alone_even_in_a_model_built_without_privacy(tmp_path):
    model = model_of("mini_resnet", private=False).train()
    before = model.vector()[model.parameter_count :]
    train(model, examples_for(model, tmp_path, 8), PLAIN_STEP, mechanism=Mechanism(1, 1, 1, 1), size=8)
    assert np.array_equal(model.vector()[model.parameter_count :], before)


@pytest.mark.parametrize(("count", "batch_size"), [(5, 4), (1, 4), (2, 1), (0, None), (3, None)])
def test_batches_of_one_or_none_do_not_break_batchnorm(count, batch_size, tmp_path):
    model = model_of("net", private=False, image_size=16)
    model.private.body[4].append(torch.nn.BatchNorm2d(64))
    before, settings = model.vector(), TrainingSettings(learning_rate=0.01, batch_size=batch_size)
    train(model, examples_for(model, tmp_path, count), settings, mechanism=None, size=count)
    assert np.isfinite(model.vector()).all()
    assert (model.vector() != before).any() == (count > 0)


def test_batch_split_for_memory_takes_one_step_on_the_mean_gradient(tmp_path, precision):
    precision(torch.float32)
    model = model_of("lenet", private=False)
    examples, before = examples_for(model, tmp_path, 70), model.vector()
    mean = gradient_sum(model, examples, None, clip=None, augment=False) / 70
    train(model, examples, PLAIN_STEP.model_copy(update={"batch_size": None}), mechanism=None, size=70)
    assert np.allclose(before - model.vector(), mean, atol=1e-4)


@pytest.mark.parametrize(("kind", "momentum"), [("sgd", 0.9), ("sgd", 0), ("adam", 0.9)])
def test_optimiser_steps_as_torchs_own(kind, momentum):
    ours, theirs = (torch.nn.Parameter(torch.ones(5)) for _ in range(2))
    optimiser = Optimiser([ours], TrainingSettings(optimiser=kind, learning_rate=0.1, momentum=momentum))
    reference = (
        torch.optim.Adam([theirs], 0.1) if kind == "adam" else torch.optim.SGD([theirs], 0.1, momentum)
    )
    for gradient in torch.randn(4, 5):
        ours.grad, theirs.grad = gradient.clone(), gradient.clone()
        optimiser.step()
        reference.step()
    assert torch.allclose(ours, theirs, atol=1e-6)


@pytest.mark.parametrize("scope", ["all", "head"])
def test_predictions_are_the_models_float32_probabilities(scope, tmp_path):
    model = awaken(model_of("mini_resnet", private=False, train=scope)).train()
    inputs = examples_for(model, tmp_path, 40).inputs
    probabilities = predict(model, inputs)
    expected = model.for_encryption()(torch.from_numpy(next(inputs.batches(40)))).softmax(1)
    assert probabilities.dtype == np.float32
    assert np.allclose(probabilities, expected, atol=1e-6)
    assert predict(model, Inputs(model, [], tmp_path)).shape == (0, 4)


def test_seed_fixes_shuffling_flips_and_dropout_while_other_threads_train(tmp_path):
    examples = examples_for(model_of("lenet", image_size=16), tmp_path, 24)

    def trained(seed):
        model = model_of("lenet", image_size=16, private=False)
        model.private.body.append(torch.nn.Dropout())
        settings = TrainingSettings(learning_rate=0.1, batch_size=4)
        train(model, examples, settings, mechanism=None, size=24, seed=seed)
        return model.vector().tobytes()

    with ThreadPoolExecutor(4) as threads:
        results = list(threads.map(trained, [1, 1, 1, 2]))
    assert [result == results[0] for result in results] == [True, True, True, False]


def test_small_models_and_cached_features_train_without_the_slow_imports(tmp_path, monkeypatch):
    import timm

    vit = {"name": "test_vit.r160_in1k", "pretrained": True, "train": "head", "image_size": 32}
    FakeHub(tmp_path, monkeypatch).publish(f"timm/{vit['name']}", timm.create_model("test_vit").state_dict())
    examples_for(model_of(**vit), tmp_path, 4)
    script = f"""
import pathlib, sys
from fedward_core.models.checks import check_trainable
from fedward_core.models.pinning import pinned
from fedward_core.training.local import Mechanism, TrainingSettings, predict, train
from tests.support.examples import examples_for, model_of
for model in model_of("net"), model_of(**{vit}):
    check_trainable(pinned(model.settings, None), 4, private_training=True)
    examples = examples_for(model, pathlib.Path(sys.argv[1]), 4)
    train(model, examples, TrainingSettings(learning_rate=1), mechanism=Mechanism(1, 1), size=4)
    predict(model, examples.inputs)
print(sorted({{"timm", "torchvision", "opacus", "torch._dynamo", "huggingface_hub", "sympy"}} & set(sys.modules)))
"""
    done = subprocess.run(
        [sys.executable, "-c", script, tmp_path], capture_output=True, text=True, timeout=300
    )
    assert done.stdout.strip() == "[]", done.stderr


def test_noise_made_on_the_device_is_gaussian_in_every_block():
    count, device = 2**21 + 100_001, Hardware.detect().device
    noised = Mechanism(0.5, 6).add_noise(torch.full([count], 7.0, dtype=torch.float64, device=device), torch)
    assert (noised.dtype, noised.device) == (torch.float32, device)
    noise = noised.cpu().numpy() - 7
    for part in (noise[:100_000], noise[-100_000:]):
        assert stats.kstest(part, stats.norm(0, 3).cdf).pvalue > 1e-8
    assert abs(np.corrcoef(noise[:100_000], noise[2**21 : -1])[0, 1]) < 0.02
