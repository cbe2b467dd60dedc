"""From a model's name to its body: the architecture, with its starting weights, less the last layer."""

import json
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from fedward_core.errors import ModelError
from fedward_core.inputs import input_for
from fedward_core.models import factories, published, small
from fedward_core.models.seeding import initialise, seeded
from fedward_core.models.towers import OpenClipTower, TransformersTower
from fedward_core.schema import nearest
from fedward_core.settings import ModelSettings, Pin

Channels = tuple[float, ...]

IMAGENET_MEAN: Channels = (0.485, 0.456, 0.406)
IMAGENET_STD: Channels = (0.229, 0.224, 0.225)

_TIMM_CONFIG_KEYS = (
    "mean",
    "std",
    "input_size",
    "fixed_input_size",
    "classifier",
    "first_conv",
    "num_classes",
)
_FETCHING_KEYS = (
    "attn_impl",
    "experts_impl",
    "quantization",
    "backbone",
    "pretrained",
    "checkpoint",
    "cache_dir",
)
"""Through config keys with these words, a library would load further files or code."""


@dataclass(frozen=True)
class Construction:
    """How an export builds a body again, without its weights."""

    expression: str = ""
    """In Python. Empty for fedward's small bodies."""
    imports: tuple[str, ...] = ()
    """The modules that `expression` needs."""


@dataclass(frozen=True)
class Architecture:
    """A built body, with the scaling that its input needs."""

    module: nn.Module
    """Normalised images in, one vector of features each out."""
    mean: Channels
    std: Channels
    construction: Construction = Construction()


@dataclass(frozen=True, kw_only=True)
class Body(Architecture):
    """An architecture that is known to run at the settings' image size."""

    width: int
    pin: Pin | None
    file: Path | None
    """Where its weights were read from."""


def load_body(settings: ModelSettings, seed: int, weights_folder: Path | None) -> Body:
    """Download the weights if need be, check their digest, and build the body around them."""
    pin = published.pin_of(settings)
    file = published.weights_file(settings, pin, weights_folder)
    with seeded(seed) as generator, published.loading(settings):
        if settings.name in small.BODIES:
            built = _small(settings, file, generator)
        elif settings.name == "alexnet":
            built = _alexnet(file, generator)
        elif settings.name.startswith(factories.PREFIX):
            built = _from_factory(settings, file)
        elif published.hub_repository(settings.name):
            built = _from_hub(settings, json.loads((pin and pin.config) or "{}"), file)
        else:
            built = _from_timm_registry(settings, file)
    vars(built.module)["construction"] = built.construction  # So that it stays with every copy.
    return Body(**vars(built), width=output_width(built.module, settings), pin=pin, file=file)


def construction_of(body: nn.Module) -> Construction:
    """For a module that `load_body` made, or a copy of one."""
    return vars(body)["construction"]


def output_width(module: nn.Module, settings: ModelSettings) -> int:
    """Run one blank image through `module`, which leaves it in eval mode."""
    try:
        with torch.no_grad():
            _, width = module.eval()(torch.zeros(1, *input_for(settings).shape)).shape
    except AttributeError as error:
        remedy = (
            "LoRA does not fit it: set train=last" if settings.train == "lora" else "Choose another model"
        )
        raise ModelError(f'"{settings.name}" does not run ({error}). {remedy}.') from None
    except (RuntimeError, AssertionError, ValueError, TypeError) as error:
        raise ModelError(
            f'"{settings.name}" does not run with image_size={settings.image_size} and '
            f"train={settings.train} ({error}). Change one of them."
        ) from None
    return int(width)


def _small(settings: ModelSettings, file: Path | None, generator: torch.Generator) -> Architecture:
    module = small.BODIES[settings.name](settings.image_size)
    if file:
        module.load_state_dict(_tensors(file))
    elif settings.pretrained:
        raise ModelError(f'"{settings.name}" has no published weights. Set the model\'s pretrained=false.')
    else:
        initialise(module, generator)
    # Medical images fill a narrow range; this spread brings them nearer unit variance.
    return Architecture(module, mean=(0.5, 0.5, 0.5), std=(0.25, 0.25, 0.25))


def _alexnet(file: Path | None, generator: torch.Generator) -> Architecture:
    from torchvision.models import AlexNet

    with torch.device("meta"):
        module = AlexNet()
    module.to_empty(device="cpu")
    del module.classifier[-1]
    if file:
        module.load_state_dict({k: v for k, v in _tensors(file).items() if not k.startswith("classifier.6.")})
    else:
        initialise(module, generator)
    return Architecture(
        module, IMAGENET_MEAN, IMAGENET_STD, Construction("torchvision.models.alexnet()", ("torchvision",))
    )


def _from_factory(settings: ModelSettings, file: Path | None) -> Architecture:
    if file:
        raise ModelError(
            "A model's function makes its own weights. Load them there, and unset weights_sha256."
        )
    made = factories.make(settings.name, settings.image_size)
    return Architecture(made.module, IMAGENET_MEAN, IMAGENET_STD, Construction(made.expression, made.imports))


def _from_timm_registry(settings: ModelSettings, file: Path | None) -> Architecture:
    timm = published.timm_registry()
    # A prefix such as `local-dir:` must not reach timm, which would load whatever it leads to.
    names = [*timm.list_models(), *timm.list_models(include_tags=True)]
    if settings.name not in names:
        guess = nearest(settings.name[:100], [*small.BODIES, "alexnet", *names])
        raise ModelError(
            f'"{settings.name}" is not a model that fedward or timm knows. Did you mean "{guess}"?'
        )
    config = timm.models.get_pretrained_cfg(settings.name) or timm.models.PretrainedCfg()
    return _timm(settings, settings.name, config, {}, file)


def _from_hub(settings: ModelSettings, described: dict[str, Any], file: Path | None) -> Architecture:
    """The description comes with the plan, so only keys that shape the architecture are passed on."""
    library, config = described["library"], _without_fetching_keys(described["model"])
    if library == "timm":
        timm = published.timm_registry()
        _require_in_timm(settings, config["architecture"])
        given = described["model"].get("pretrained_cfg", config)
        known = timm.models.PretrainedCfg(**{key: given[key] for key in _TIMM_CONFIG_KEYS if key in given})
        return _timm(settings, config["architecture"], known, config.get("model_args") or {}, file)
    extra = "transformers" if library == "transformers" else "open_clip"
    if not find_spec(extra):
        raise ModelError(
            f"\"{settings.name}\" needs {extra}. Install it with `pip install '.[{extra}]'` in a clone."
        )
    tower: type[TransformersTower | OpenClipTower]
    if library == "transformers":
        if "auto_map" in config or config["model_type"].startswith("timm"):
            raise ModelError(f'"{settings.name}" needs code from its repository, which fedward never runs.')
        import transformers

        transformers.logging.set_verbosity_error()  # It would list the unused classifier as a problem.
        transformers.logging.disable_progress_bar()
        tower = TransformersTower
    else:
        vision = config["vision_cfg"] | {"image_size": settings.image_size}
        if trunk := vision.get("timm_model_name"):
            _require_in_timm(settings, trunk)
        config = {
            "embed_dim": config["embed_dim"],
            "vision_cfg": vision,
            "quick_gelu": config.get("quick_gelu"),
        }
        tower = OpenClipTower
    mean, std = tuple(described["mean"] or IMAGENET_MEAN), tuple(described["std"] or IMAGENET_STD)
    module = tower(config, _tensors(file) if file else None)
    return Architecture(module, mean, std, Construction(f"{tower.__name__}({config!r})"))


def _require_in_timm(settings: ModelSettings, architecture: str) -> None:
    if architecture not in published.timm_registry().list_models():
        raise ModelError(f'"{settings.name}" needs an architecture that this timm lacks. Upgrade timm.')


def _timm(
    settings: ModelSettings, name: str, config: Any, arguments: dict[str, Any], file: Path | None
) -> Architecture:
    timm = published.timm_registry()
    options = arguments | {"num_classes": 0}
    if config.fixed_input_size:
        options["img_size"] = settings.image_size
    weights = _tensors(file) if file and file.suffix == ".safetensors" else None
    overlay: dict[str, Any] | None = None
    if weights is not None:
        overlay = {"state_dict": dict(weights), "custom_load": False}
    elif file:
        overlay = {"file": str(file), "custom_load": config.custom_load and file.suffix == ".npz"}
    pretrained = settings.pretrained or file is not None
    module = timm.create_model(
        name, pretrained=pretrained, pretrained_cfg=config, pretrained_cfg_overlay=overlay, **options
    )
    # timm loads leniently, and would leave whatever the file lacks at random. Its own files may use older names.
    is_timms_own = name == settings.name and not settings.weights_sha256
    lacking = dict(module.named_parameters()).keys() - (weights or {}).keys()
    if weights is not None and lacking and not is_timms_own:
        raise ValueError(f"the file lacks {min(lacking)}")
    if weights is not None and not hasattr(module, "pretrained_cfg"):
        module.load_state_dict(weights, strict=False)  # Someone's own architecture need not load them itself.
    if not pretrained:
        _open_branches(module)
    if isinstance(module, timm.models.VisionTransformer):
        patch = module.patch_embed.patch_size[0]
        if settings.image_size % patch and isinstance(module.patch_embed, timm.layers.PatchEmbed):
            raise ModelError(
                f'"{settings.name}" would cut the edges off {settings.image_size} px images. '
                f"Set its image_size to a multiple of {patch}."
            )
    home = timm.models.model_entrypoint(name.partition(".")[0]).__module__
    imports = ("timm",) if home.startswith("timm.") else ("timm", home)
    expression = f"timm.create_model({name!r}, **{options!r})"
    return Architecture(module, tuple(config.mean), tuple(config.std), Construction(expression, imports))


def _open_branches(module: nn.Module) -> None:
    """timm starts residual branches at zero, where no gradient enters them while that scale is frozen."""
    for layer in module.modules():
        if isinstance(layer, nn.BatchNorm2d) and layer.affine and not layer.weight.any():
            nn.init.constant_(layer.weight, small.BRANCH_SCALE)


def _without_fetching_keys(config: Any) -> Any:
    if not isinstance(config, dict):
        return config
    return {
        key: _without_fetching_keys(value)
        for key, value in config.items()
        if not any(word in key for word in _FETCHING_KEYS)
    }


def _tensors(file: Path) -> dict[str, Tensor]:
    import safetensors.torch

    if file.suffix != ".safetensors":  # Only AlexNet's, from PyTorch's own site.
        return torch.load(file, weights_only=True)
    try:
        return safetensors.torch.load_file(file)
    except safetensors.SafetensorError as error:
        raise ModelError(f"{file} is not a safetensors file ({error}). Convert the weights.") from None
