"""From a model's name to its body: the architecture, with its starting weights, less the last layer."""

import hashlib
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import entry_points
from pathlib import Path

import torch
from torch import Tensor, nn

from fedward_core.errors import ModelError
from fedward_core.models import small
from fedward_core.models.seeding import initialise, seeded
from fedward_core.schema import nearest
from fedward_core.settings import ModelSettings

Channels = tuple[float, ...]

HALVES: Channels = (0.5, 0.5, 0.5)
DOWNLOAD_SILENCE_SECONDS = 60


@dataclass(frozen=True)
class Body:
    module: nn.Module
    """Normalised images in, one vector of features each out."""
    width: int
    name: str
    """With the tag that timm chose, if the settings left it open."""
    mean: Channels
    std: Channels


def load_body(settings: ModelSettings, seed: int, weights_folder: Path | None) -> Body:
    weights = _local_weights(settings.weights_sha256, weights_folder) if settings.weights_sha256 else None
    name = settings.name
    mean: Channels
    std: Channels
    with seeded(seed) as generator:
        if name in small.BODIES:
            module = _small(settings, weights, generator)
            # Medical images fill a narrow range; this spread brings them nearer unit variance.
            mean, std = HALVES, (0.25, 0.25, 0.25)
        elif name == "alexnet":
            module = _alexnet(settings, weights, generator)
            mean, std = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
        else:
            module, name, mean, std = _timm(settings, weights)
    return Body(module, output_width(module, settings), name, mean, std)


def output_width(module: nn.Module, settings: ModelSettings) -> int:
    """Run one blank image through `module`, which leaves it in eval mode."""
    try:
        with torch.no_grad():
            _, width = module.eval()(torch.zeros(1, 3, settings.image_size, settings.image_size)).shape
    except (RuntimeError, AssertionError, ValueError, AttributeError) as error:
        raise ModelError(
            f'"{settings.name}" does not run with image_size={settings.image_size} and '
            f"train={settings.train} ({error}). Change one of them."
        ) from None
    return int(width)


def _small(
    settings: ModelSettings, weights: dict[str, Tensor] | None, generator: torch.Generator
) -> nn.Module:
    module = small.BODIES[settings.name](settings.image_size)
    if weights is not None:
        with _loading(settings):
            module.load_state_dict(weights)
    elif settings.pretrained:
        raise ModelError(f'"{settings.name}" has no published weights. Set the model\'s pretrained=false.')
    else:
        initialise(module, generator)
    return module


def _alexnet(
    settings: ModelSettings, weights: dict[str, Tensor] | None, generator: torch.Generator
) -> nn.Module:
    from torchvision.models import AlexNet, AlexNet_Weights

    with torch.device("meta"):
        module = AlexNet()
    module.to_empty(device="cpu")
    with _loading(settings):
        if weights is None and settings.pretrained:
            weights = AlexNet_Weights.IMAGENET1K_V1.get_state_dict(check_hash=True, weights_only=True)
        del module.classifier[-1]
        if weights is None:
            initialise(module, generator)
        else:
            module.load_state_dict({k: v for k, v in weights.items() if not k.startswith("classifier.6.")})
    return module


def _timm(
    settings: ModelSettings, weights: dict[str, Tensor] | None
) -> tuple[nn.Module, str, Channels, Channels]:
    import timm

    for installed in entry_points(group="fedward.models"):
        installed.load()  # Importing it registers its architectures.
    # Only the registry's own names pass: a prefix such as `hf-hub:` would fetch someone else's model.
    names = [*timm.list_models(), *timm.list_models(include_tags=True)]
    if settings.name not in names:
        guess = nearest(settings.name[:100], [*small.BODIES, "alexnet", *names])
        raise ModelError(
            f'"{settings.name}" is not a model that fedward or timm knows. Did you mean "{guess}"?'
        )
    published = timm.models.get_pretrained_cfg(settings.name) or timm.models.PretrainedCfg()
    pretrained = settings.pretrained or weights is not None
    with _loading(settings):
        module = timm.create_model(
            settings.name,
            pretrained=pretrained,
            pretrained_cfg_overlay=None
            if weights is None
            else {"state_dict": dict(weights), "custom_load": False},
            num_classes=0,
            img_size=settings.image_size if published.fixed_input_size else None,
        )
        # timm loads leniently, and would leave whatever the file lacks at random.
        if weights is not None and (lacking := dict(module.named_parameters()).keys() - weights.keys()):
            raise ValueError(f"the file lacks {min(lacking)}")
    if not pretrained:
        _open_branches(module)
    if isinstance(module, timm.models.VisionTransformer):
        patch = module.patch_embed.patch_size[0]
        if settings.image_size % patch and isinstance(module.patch_embed, timm.layers.PatchEmbed):
            raise ModelError(
                f'"{settings.name}" would cut the edges off {settings.image_size} px images. '
                f"Set its image_size to a multiple of {patch}."
            )
    name = settings.name.partition(".")[0] + (f".{published.tag}" if published.tag else "")
    return module, name, tuple(published.mean), tuple(published.std)


def _open_branches(module: nn.Module) -> None:
    """timm starts residual branches at zero, where no gradient enters them while that scale is frozen."""
    for layer in module.modules():
        if isinstance(layer, nn.BatchNorm2d) and layer.affine and not layer.weight.any():
            nn.init.constant_(layer.weight, small.BRANCH_SCALE)


def _local_weights(digest: str, folder: Path | None) -> dict[str, Tensor]:
    import safetensors.torch

    path = (folder or Path()) / f"{digest}.safetensors"
    if folder is None or not path.is_file():
        raise ModelError(
            f"The model's weights are missing. Put {path.name} in {folder or 'a weights folder'}."
        )
    content = path.read_bytes()
    if hashlib.sha256(content).hexdigest() != digest:
        raise ModelError(f"{path} does not have the SHA-256 digest in its name. Get the file again.")
    try:
        return safetensors.torch.load(content)
    except safetensors.SafetensorError as error:
        raise ModelError(f"{path} is not a safetensors file ({error}). Convert the weights.") from None


@contextmanager
def _loading(settings: ModelSettings) -> Iterator[None]:
    """Give downloads a deadline, and turn whatever the libraries raise into an error with a remedy."""
    if settings.weights_sha256:
        remedy = "Check that the file named by weights_sha256 holds this architecture's weights."
    elif settings.pretrained:
        remedy = (
            "Connect this machine, name a local file by weights_sha256, or set the model's pretrained=false."
        )
    else:
        remedy = "Choose another model or image_size."
    before = socket.getdefaulttimeout()
    if settings.pretrained:
        socket.setdefaulttimeout(DOWNLOAD_SILENCE_SECONDS)
    try:
        yield
    except Exception as error:
        raise ModelError(f'"{settings.name}" cannot be loaded ({str(error)[:300]}). {remedy}') from None
    finally:
        socket.setdefaulttimeout(before)
