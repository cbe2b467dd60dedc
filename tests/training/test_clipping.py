import copy
import warnings

import numpy as np
import pytest
import torch
from torch import nn

from fedward_core.training import clipping, terms
from fedward_core.training.clipping import CLIP_MARGIN, GradientSum
from fedward_core.training.hardware import FLOAT32_CPU, Hardware
from fedward_core.training.local import gradient_sum
from fedward_core.training.passes import MAX_IMAGES_PER_PATIENT, Pass
from tests.support.examples import awaken, examples_for, model_of, with_network

VIT = "test_vit"
MIXED = Hardware(torch.device("cpu"), torch.bfloat16)
PATIENTS = [0, 1, 0, 2, 3, 3, 3, 4]
MODELS = [
    ("net", {}),
    ("net", {"train": "lora"}),
    ("lenet", {"head": "fedvitbloc"}),
    ("lenet", {"train": "head", "centre": True}),
    ("mini_resnet", {"train": "last"}),
    ("test_resnet", {"image_size": 32}),
    ("test_convnext", {"image_size": 32}),
    ("test_efficientnet_gn", {"image_size": 32}),
    (VIT, {"image_size": 32}),
    (VIT, {"image_size": 160}),
    (VIT, {"image_size": 32, "train": "lora", "head": "fedvitbloc"}),
    (VIT, {"image_size": 32, "train": "last"}),
    (VIT, {"image_size": 32, "train": "head", "head": "fedvitbloc"}),
]


def plain_loop(model, examples):
    """Each patient's gradient, by ordinary autograd."""
    gradients = []
    for patient in range(examples.patient_count):
        own = np.flatnonzero(examples.patients == patient)
        logits = model.private.eval()(examples.inputs.take(own).contiguous())
        loss = nn.functional.cross_entropy(logits, torch.from_numpy(examples.labels[own]), reduction="sum")
        parts = torch.autograd.grad(loss, list(model.private.trainable().values()))
        gradients.append(torch.cat([part.flatten() for part in parts]).double().numpy())
    return np.array(gradients)


def assert_matches_plain_loop(model, examples):
    gradients = plain_loop(model, examples)
    norms = np.linalg.norm(gradients, axis=1)
    clip = np.median(norms)
    expected = np.minimum(1, clip * (1 - CLIP_MARGIN) / norms) @ gradients
    total = gradient_sum(model, examples, None, clip=clip, augment=False)
    sizes = np.cumsum([parameter.numel() for parameter in model.private.trainable().values()])[:-1]
    for ours, theirs in zip(np.split(total, sizes), np.split(expected, sizes), strict=True):
        assert np.linalg.norm(ours - theirs) <= 2e-3 * np.linalg.norm(theirs) + 1e-6 * clip
    unclipped = gradient_sum(model, examples, None, clip=None, augment=False)
    assert np.linalg.norm(unclipped - gradients.sum(0)) <= 1e-3 * norms.sum()


def clipped(model, inputs, labels, counts, *, clip, hardware=FLOAT32_CPU):
    total = GradientSum(model.private.eval(), model.task, hardware)
    layout = Pass(np.arange(len(inputs)), np.array(counts))
    total.add_clipped(inputs, torch.tensor(labels), layout, rows=8, clip=clip)
    return total.flat().cpu().numpy()


@pytest.mark.parametrize(("name", "settings"), MODELS, ids=str)
def test_one_backward_pass_matches_a_plain_loop(name, settings, tmp_path, precision, monkeypatch):
    precision(torch.float32)
    model = awaken(model_of(name, **settings))
    examples = examples_for(model, tmp_path, 8, patients=PATIENTS)
    assert_matches_plain_loop(model, examples)
    monkeypatch.delattr(GradientSum, "_plain")
    assert gradient_sum(model, examples, None, clip=1, augment=False).any()


class Twice(nn.Linear):
    def forward(self, values):
        return super().forward(super().forward(values).tanh())


class Exponent(nn.Linear):
    def forward(self, values):
        return super().forward(values) * self.bias.exp()


class Temperature(nn.Module):
    def __init__(self, *_):
        super().__init__()
        self.scale = nn.Parameter(torch.tensor(0.5))

    def forward(self, values):
        return values / self.scale


@pytest.mark.parametrize("layer", [Twice, Exponent, Temperature])
def test_layers_that_the_tape_cannot_follow_are_still_clipped_per_patient(layer, tmp_path, precision):
    precision(torch.float32)
    model = with_network(nn.Flatten(), nn.Linear(768, 4), layer(4, 4))
    assert_matches_plain_loop(model, examples_for(model, tmp_path, 8, patients=PATIENTS))


def test_dilated_and_oblong_convolutions_and_in_place_activations_match(tmp_path, precision):
    precision(torch.float32)
    model = with_network(
        nn.Conv2d(3, 6, (3, 2), stride=(1, 2), padding=(2, 0), dilation=(2, 1)),
        nn.ReLU(inplace=True),
        nn.Conv2d(6, 4, 3, stride=2, groups=2),
        nn.Flatten(2),
        nn.Linear(21, 5),
        nn.ReLU(inplace=True),
        nn.Flatten(),
        nn.Linear(20, 4),
    )
    assert_matches_plain_loop(model, examples_for(model, tmp_path, 8, patients=PATIENTS))


def test_wide_convolutions_match_down_to_maps_of_one_pixel(tmp_path, precision, monkeypatch):
    precision(torch.float32)
    geometries = [(3, 1, 1), (1, 2, 0), (3, 1, 1), (3, 2, 1), (3, 1, 1)]
    wide = [layer for each in geometries for layer in (nn.Conv2d(64, 64, *each), nn.ReLU(inplace=True))]
    model = with_network(nn.Conv2d(3, 64, 4, 4), *wide, nn.Flatten(), nn.Linear(64, 4))
    examples = examples_for(model, tmp_path, 8, patients=PATIENTS)
    assert_matches_plain_loop(model, examples)
    monkeypatch.delattr(GradientSum, "_plain")
    assert gradient_sum(model, examples, None, clip=1, augment=False).any()


@pytest.mark.parametrize(("name", "settings"), [("lenet", {}), (VIT, {"image_size": 32})], ids=str)
def test_sum_equals_opacus_when_each_patient_has_one_image(name, settings, tmp_path, precision):
    from opacus import GradSampleModule
    from opacus.optimizers import DPOptimizer

    precision(torch.float32)
    model = model_of(name, **settings)
    examples = examples_for(model, tmp_path, 6, patients=range(6))
    clip = np.median(np.linalg.norm(plain_loop(model, examples), axis=1))
    wrapped = GradSampleModule(copy.deepcopy(model.private).train(), loss_reduction="sum")
    optimiser = DPOptimizer(
        torch.optim.SGD(wrapped.parameters(), lr=1),
        noise_multiplier=0,
        max_grad_norm=clip * (1 - CLIP_MARGIN),
        expected_batch_size=6,
        loss_reduction="sum",
    )
    with warnings.catch_warnings(action="ignore"):
        logits = wrapped(examples.inputs.take(np.arange(6)).contiguous())
        nn.functional.cross_entropy(logits, torch.from_numpy(examples.labels), reduction="sum").backward()
    optimiser.pre_step()
    expected = torch.cat([parameter.grad.flatten() for parameter in wrapped.parameters()]).numpy()
    total = gradient_sum(model, examples, None, clip=clip, augment=False)
    assert np.linalg.norm(total - expected) <= 1e-4 * np.linalg.norm(expected)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize(
    ("name", "settings", "count"),
    [
        ("net", {}, 45),
        ("mini_resnet", {}, 45),
        (VIT, {"image_size": 32}, 45),
        ("lenet", {"train": "head"}, 700),
    ],
    ids=str,
)
def test_removing_a_patient_moves_the_sum_by_at_most_the_clip(
    name, settings, count, dtype, tmp_path, precision
):
    precision(dtype)
    model = awaken(model_of(name, **settings))
    owners = np.unique(np.random.default_rng(0).integers(0, count // 2, count), return_inverse=True)[1]
    examples = examples_for(model, tmp_path, count, patients=owners)
    everyone, clip = np.arange(examples.patient_count), 0.01
    whole = gradient_sum(model, examples, None, clip=clip, augment=False)
    for patient in (0, 7, np.bincount(owners).argmax()):
        rest = gradient_sum(model, examples, np.delete(everyone, patient), clip=clip, augment=False)
        alone = gradient_sum(model, examples, np.array([patient]), clip=clip, augment=False)
        assert 0.99 * clip < np.linalg.norm(whole - rest) <= clip
        # Nobody else's gradient changed, not even in its rounding.
        assert np.linalg.norm(whole - rest - alone) < CLIP_MARGIN * clip / 10


def test_bound_holds_when_a_patients_images_nearly_cancel(monkeypatch):
    model = with_network(nn.Linear(64, 2, bias=False))
    model.load_vector(np.zeros(128))

    def largest_norm():
        generator, norms = torch.Generator().manual_seed(0), []
        for _ in range(30):
            image = 100 * torch.randn(64, generator=generator)
            twins = torch.stack([image, image + 1e-3 * torch.randn(64, generator=generator)])
            norms.append(np.linalg.norm(clipped(model, twins, [0, 1], [2], clip=1e-3)))
        return max(norms)

    assert largest_norm() <= 1e-3
    monkeypatch.setattr(terms, "CANCELLATION_SLACK", 0)
    assert largest_norm() > 1e-3


def test_bound_needs_its_margin(monkeypatch):
    model = with_network(nn.LayerNorm(4))
    images = torch.randn(40, 1, 4)

    def largest_norm():
        return max(np.linalg.norm(clipped(model, image, [0], [1], clip=1e-3)) for image in images)

    assert largest_norm() <= 1e-3
    monkeypatch.setattr(clipping, "CLIP_MARGIN", 0)
    assert largest_norm() > 1e-3


@pytest.mark.parametrize("hardware", [FLOAT32_CPU, MIXED], ids=["float32", "bfloat16"])
@pytest.mark.parametrize("name", ["mini_resnet", VIT])
@pytest.mark.parametrize("poison", [np.nan, np.inf])
def test_patient_whose_gradient_is_not_finite_contributes_zero(name, poison, hardware):
    model = model_of(name, image_size=32)
    inputs = torch.randn(4, 3, 32, 32).contiguous(memory_format=torch.channels_last)
    inputs[2, 0, 5, 5] = poison
    total = clipped(model, inputs, [0, 1, 2, 3], [1, 2, 1], clip=1, hardware=hardware)
    others = clipped(model, inputs[[0, 3]], [0, 3], [1, 1], clip=1, hardware=hardware)
    assert np.linalg.norm(others) > 0.5
    assert np.linalg.norm(total - others) < 1e-5


def test_bound_holds_for_inputs_of_any_magnitude():
    model = awaken(model_of("lenet"))
    image = torch.randn(2, 3, 28, 28)
    for exponent in range(-36, 37, 4):
        assert np.linalg.norm(clipped(model, image * 10.0**exponent, [0, 1], [2], clip=1e-4)) <= 1e-4


def test_patient_with_very_many_images_gives_a_fresh_subset_within_the_bound(tmp_path):
    model = model_of("lenet")
    examples = examples_for(model, tmp_path, 5 * MAX_IMAGES_PER_PATIENT, patients=[0] * 80)
    first, second = (gradient_sum(model, examples, None, clip=0.1, augment=False) for _ in range(2))
    assert 0.099 < np.linalg.norm(first) <= 0.1
    assert np.linalg.norm(first - second) > 1e-3


def test_batch_size_of_the_network_never_depends_on_the_data(tmp_path):
    model = model_of("lenet")
    examples, shapes = examples_for(model, tmp_path, 100), set()
    model.private.register_forward_pre_hook(lambda _, inputs: shapes.add(inputs[0].shape))
    for patients in (None, np.array([3])):
        gradient_sum(model, examples, patients, clip=1, augment=True)
    assert shapes == {(80, 3, 28, 28)}


def test_nobody_sums_to_zero(tmp_path):
    model = model_of("lenet")
    total = gradient_sum(model, examples_for(model, tmp_path, 4), np.array([], int), clip=1, augment=True)
    assert total.dtype == np.float64
    assert np.array_equal(total, np.zeros(model.parameter_count))
