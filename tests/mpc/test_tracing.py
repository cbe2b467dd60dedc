from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from fedward_core.errors import ModelError
from fedward_core.models.classifier import build
from fedward_core.models.heads import Centre, build_head
from fedward_core.mpc.tracing import calibrate, trace
from fedward_core.settings import ModelSettings
from tests.support.mpc import encrypted_logits


class Forward(nn.Module):
    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, x):
        return self.function(x, *self.layers)


def as_if_trained(module):
    generator = torch.Generator().manual_seed(0)
    with torch.no_grad():
        for layer in module.modules():
            if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d):
                for values in (layer.weight, layer.running_var):
                    values.uniform_(0.5, 1, generator=generator)
                for values in (layer.bias, layer.running_mean):
                    values.uniform_(-0.3, 0.3, generator=generator)
    return module.eval()


def check(module, inputs, count=2, tolerance=1e-3):
    logits = encrypted_logits(calibrate(module, inputs.shape[1:]), inputs, count)
    expected = module(torch.tensor(inputs)).detach().numpy()
    assert np.ptp(expected, axis=0).max() > 0.01, "the output must depend on the input"
    assert np.abs(logits - expected).max() < tolerance


def noise(*shape):
    return np.random.default_rng(0).uniform(-3, 3, shape).astype(np.float32)


@pytest.mark.parametrize(
    ("settings", "private"),
    [
        ({"name": "net", "image_size": 28}, False),
        ({"name": "net", "image_size": 48}, True),
        ({"name": "net", "image_size": 28, "head": "fedvitbloc"}, True),
        ({"name": "lenet", "image_size": 28}, True),
        ({"name": "mini_resnet", "image_size": 28, "train": "lora"}, True),
        ({"name": "test_resnet", "image_size": 32}, True),
        ({"name": "test_vit", "image_size": 32, "train": "lora"}, True),
        ({"name": "test_convnext", "image_size": 32}, True),
        pytest.param({"name": "resnet18", "image_size": 48}, True, marks=pytest.mark.slow),
        pytest.param({"name": "alexnet", "image_size": 100}, False, marks=pytest.mark.slow),
        pytest.param({"name": "resnet34", "image_size": 48}, False, marks=pytest.mark.slow),
        pytest.param({"name": "resnet50", "image_size": 48}, False, marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_a_plan_s_model_gives_its_plain_logits(settings, private):
    classifier = build(ModelSettings(**settings), 7, 0, private_training=private)
    check(as_if_trained(classifier.for_encryption()), noise(2, *classifier.input_shape))


@pytest.mark.parametrize("kind", ["linear", "fedvitbloc"])
@pytest.mark.parametrize("features", ["unit length", "layer norm"])
def test_a_head_on_features_gives_its_plain_logits(kind, features):
    inputs = noise(20, 384)
    if features == "unit length":
        inputs /= np.linalg.norm(inputs, axis=1, keepdims=True)
    else:
        inputs[:, :3] = 50
    settings = ModelSettings(head=kind, train="head" if features == "unit length" else "all")
    generator = torch.Generator().manual_seed(0)
    head = build_head(settings, 384, 7, generator).eval()
    if kind == "linear" and features == "unit length":
        nn.init.normal_(head.weight, std=5, generator=generator)
    check(head, inputs)


def add_in_place(x, convolution):
    y = convolution(x)
    y += x
    return functional.relu(y, inplace=True)


def relu_used_twice(x):
    y = x.relu()
    return functional.max_pool2d(y, 3, 1, 1) + y


PATTERN = torch.linspace(-1, 1, 99).view(9, 11)
LAYERS = {
    "strided": lambda: nn.Conv2d(4, 20, (3, 2), stride=(2, 3), padding=(2, 0), bias=False),
    "grouped": lambda: nn.Conv2d(4, 6, 3, groups=2),
    "depthwise dilated": lambda: nn.Conv2d(4, 4, 3, groups=4, dilation=2, padding="same"),
    "norm first": lambda: nn.Sequential(nn.BatchNorm2d(4), nn.ReLU(), nn.BatchNorm2d(4)),
    "norm of features": lambda: nn.Sequential(
        nn.Flatten(), nn.LazyLinear(9), nn.BatchNorm1d(9), nn.Dropout()
    ),
    "max": lambda: nn.MaxPool2d(3, 2, padding=1, ceil_mode=True),
    "dilated max": lambda: nn.MaxPool2d((2, 3), 1, dilation=2),
    "average": lambda: nn.AvgPool2d(3, 2, padding=1, ceil_mode=True),
    "average of the inside": lambda: nn.AvgPool2d((3, 2), padding=1, count_include_pad=False),
    "adaptive": lambda: nn.Sequential(nn.AdaptiveAvgPool2d((4, 3)), nn.AdaptiveMaxPool2d((3, 2))),
    "stretched": lambda: nn.AdaptiveAvgPool2d((12, 17)),
    "stretched one way": lambda: nn.AdaptiveAvgPool2d((4, 17)),
    "mean": lambda: Forward(lambda x: x.mean((-2, -1))),
    "view": lambda: Forward(lambda x: x.view(x.size(0), -1).unflatten(1, (2, 11, 18)).relu()),
    "constants": lambda: Forward(lambda x: 2 * (x - 1) / torch.arange(1.0, 5).view(4, 1, 1) + 1),
    "sum in place": lambda: Forward(add_in_place, nn.Conv2d(4, 4, 1)),
    "relu used twice": lambda: Forward(relu_used_twice),
    "gelu": nn.GELU,
    "gelu by tanh": lambda: nn.GELU("tanh"),
    "silu": nn.SiLU,
    "sigmoid": nn.Sigmoid,
    "tanh": nn.Tanh,
    "relu6": lambda: Forward(lambda x: functional.relu6(4 * x)),
    "clamp": lambda: Forward(lambda x: x.clamp(-1, 0.5) + x.clamp(min=0)),
    "hard swish": lambda: Forward(lambda x: functional.hardswish(2 * x)),
    "far tails": lambda: Forward(
        lambda x: (functional.gelu(y := 300 * x) - functional.silu(y)) + y.sigmoid()
    ),
    "softmax": lambda: Forward(lambda x: (3 * x).softmax(1) + (x * x).softmax(-1)),
    "layer norm": lambda: nn.LayerNorm(11),
    "layer norm of a map": lambda: nn.LayerNorm((9, 11)),
    "group norm": lambda: nn.GroupNorm(2, 4),
    "rms norm": lambda: nn.RMSNorm(11),
    "unit length": lambda: Forward(lambda x: 3 * functional.normalize(x)),
    "norm then linear": lambda: nn.Sequential(nn.LayerNorm(11), nn.Linear(11, 6)),
    "squeeze and excite": lambda: Forward(
        lambda x, gate: x * gate(x.mean((2, 3), True)).sigmoid(), nn.Conv2d(4, 4, 1)
    ),
    "two secrets": lambda: Forward(lambda x: x * functional.silu(x) - x.relu() ** 2 + x @ (x.mT @ x) / 99),
    "clashing scales": lambda: Forward(lambda x: torch.cat([x.sigmoid(), functional.gelu(x), x], 1).relu()),
    "by place": lambda: Forward(lambda x: (1 - x) * PATTERN + PATTERN + x.mean(1, keepdim=True)),
    "slices": lambda: Forward(lambda x: x[:, 1:, ::2].permute(0, 3, 1, 2).unbind(2)[1].relu().amax(1)),
    "padding": lambda: nn.ConstantPad2d((1, 2, 0, 1), 0.5),
    "attention": lambda: Forward(
        lambda x: functional.scaled_dot_product_attention(x, x / 2, x, PATTERN[:, :9])
    ),
    "torch's encoder": lambda: nn.Sequential(
        nn.Flatten(1, 2), nn.Linear(11, 12), nn.TransformerEncoderLayer(12, 2, 16, batch_first=True)
    ),
}


@pytest.mark.parametrize("name", LAYERS)
def test_each_layer_matches_pytorch(name):
    torch.manual_seed(0)
    module, inputs = nn.Sequential(LAYERS[name](), nn.Flatten(), nn.LazyLinear(5)), noise(3, 4, 9, 11)
    module(torch.tensor(inputs))
    check(as_if_trained(module), inputs)


def test_a_transformer_s_layers_work_among_five_parties():
    torch.manual_seed(0)
    encoder = nn.TransformerEncoderLayer(6, 2, 8, activation="gelu", batch_first=True)
    check(
        nn.Sequential(nn.Flatten(1, 2), encoder, nn.Flatten(), nn.Linear(24, 3)).eval(), noise(2, 2, 2, 6), 5
    )


@pytest.mark.slow
@pytest.mark.parametrize("name", ["densenet121", "efficientnet_b0", "mobilenetv3_large_100", "convnext_atto"])
def test_today_s_convolutional_networks_run_unchanged(name):
    module = build(ModelSettings(name=name, image_size=64), 7, 0, private_training=False).for_encryption()
    for layer in module.modules():
        layer.momentum = 1.0  # One pass then fits each BatchNorm to the inputs, as training would.
    module.train()(torch.tensor(noise(32, 3, 64, 64)) * torch.linspace(0, 1.3, 32).view(-1, 1, 1, 1))
    check(module.eval(), noise(2, 3, 64, 64), tolerance=1e-2)


def test_a_centred_head_gives_its_plain_logits():
    centre, head = Centre(384), nn.Linear(385, 7, bias=False)
    nn.init.normal_(head.weight, generator=torch.Generator().manual_seed(0))
    inputs = noise(20, 384) + 5
    inputs /= np.linalg.norm(inputs, axis=1, keepdims=True)
    centre.centre.copy_(torch.tensor(inputs.mean(0)))
    check(nn.Sequential(centre, head), inputs, tolerance=2e-3)


def test_a_model_may_end_in_pooling():
    module = nn.Sequential(nn.Conv2d(3, 5, 1), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    check(module, noise(3, 3, 4, 4))


@pytest.mark.parametrize(
    "layer",
    [
        nn.ELU(),
        nn.Upsample(scale_factor=2),
        nn.BatchNorm2d(4, track_running_stats=False),
        nn.Conv2d(4, 4, 3, padding=1, padding_mode="reflect"),
        nn.AvgPool2d(2, divisor_override=1),
        Forward(lambda x: x**3),
        Forward(lambda x: x / (x + 1)),
        Forward(lambda x: torch.add(x, x, alpha=2)),
        Forward(lambda x: x[:, [0, 3, 1]].relu()),
        Forward(lambda x: x.int()),
        Forward(lambda x: x.to(torch.int32)),
        Forward(lambda x: x.mean()),
        Forward(lambda x: x.clamp(min=1)),
        Forward(lambda x: functional.scaled_dot_product_attention(x, x, x, is_causal=True)),
        Forward(lambda x: functional.dropout(x)),
        Forward(lambda x: x if x.sum() > 0 else -x),
    ],
    ids=lambda layer: type(layer).__name__,
)
def test_an_unsupported_layer_is_refused_by_name(layer):
    module = nn.Sequential(nn.Conv2d(3, 4, 3), nn.Sequential(layer), nn.Flatten()).eval()
    with pytest.raises(ModelError, match=rf'"1\.0" \({type(layer).__name__}\) cannot run under encryption'):
        trace(module, (3, 8, 8))


def test_what_is_no_classifier_of_these_inputs_is_refused():
    with pytest.raises(ModelError, match="one vector of logits"):
        trace(nn.Conv2d(3, 4, 3), (3, 8, 8))
    with pytest.raises(ModelError, match="does not take inputs of shape"):
        trace(nn.Linear(3, 4), (5,))


def test_a_model_beyond_the_limits_is_refused(monkeypatch):
    monkeypatch.setattr("fedward_core.mpc.structure.MAX_WEIGHTS", 100)
    with pytest.raises(ModelError, match=r"too large .* 160 weights"):
        trace(nn.Linear(10, 16), (10,))


def test_costly_forms_are_rewritten():
    module = nn.Sequential(
        *(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.AdaptiveAvgPool2d(6), nn.Flatten(), nn.Dropout(), nn.Linear(4 * 36, 2)),
    )
    network = trace(module.eval(), (3, 6, 6))
    assert [step.layer.kind for step in network.structure.steps] == [
        "product",
        "max",
        "max",
        "relu",
        "product",
    ]
    assert network.weights[4].kernel.shape == (2, 2, 2, 4)


def test_threads_can_trace_one_module_at_once():
    module = build(ModelSettings(name="mini_resnet"), 3, 0, private_training=True).for_encryption()
    with ThreadPoolExecutor(4) as pool:
        steps = set(pool.map(lambda _: trace(module, (3, 28, 28)).structure.steps, range(8)))
    assert len(steps) == 1


@pytest.mark.parametrize(("side", "stride"), [(1, 1), (2, 2)])
def test_taps_that_meet_only_padding_do_not_count_against_a_residual_block(side, stride):
    first, second, third = (nn.Conv2d(8, 8, 3, step, 1) for step in (stride, 1, 1))
    with torch.no_grad():
        for layer in (first, second, third):
            layer.weight[:, :, 0] = 500

    def block(x, first, second, third, head):
        x = first(x)
        return head((x + third(second(x).relu())).relu().flatten(1))

    check(Forward(block, first, second, third, nn.Linear(8, 3)).eval(), noise(2, 8, side, side))
