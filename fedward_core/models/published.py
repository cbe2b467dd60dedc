"""Published weights: where a model's name leads, the pin that fixes them, and their file on this machine.

Whatever is in the hub's or PyTorch's cache is used without a connection.
"""

import hashlib
import json
import os
import re
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from fedward_core.errors import ModelError
from fedward_core.settings import ModelSettings, Pin

DOWNLOAD_SILENCE_SECONDS = 60
OWN_BODIES = ("net", "lenet", "mini_resnet")

REDIRECTS = {"huggingface.co": "*.hf.co", "github.com": "*.githubusercontent.com"}
"""These hosts hand a download on to others of their own."""

_HUB_NAME = re.compile(r"(?:hf[-_]hub:)?(\w[\w.-]*/\w[\w.-]*)", re.ASCII)
_LONGEST_HUB_WAIT = 86_400
"""In seconds. People set `HF_HUB_ETAG_TIMEOUT` to years for no limit, and the hub's client overflows past 24 days."""
_LARGEST_CONFIG = 2**16
"""In characters, without the names of the model's own classes. It travels in the plan."""


@dataclass(frozen=True)
class Origin:
    """Where a model's weights are published."""

    source: str
    """A repository on the Hugging Face hub, or a file's URL."""
    files: tuple[str, ...]
    """The names that the file may have there, the preferred one first."""


def hub_repository(name: str) -> str | None:
    """The `owner/repository` that a model's name is, if it is one."""
    match = _HUB_NAME.fullmatch(name)
    return match[1] if match else None


def download_hosts(settings: ModelSettings) -> set[str]:
    """The hosts that a site contacts for this model, unless it has the weights already."""
    if settings.weights_sha256 or not settings.pretrained:
        return set()
    origin = settings.pin or _origin(settings.name)
    if origin is None:
        return set()
    address = origin.source if _is_url(origin.source) else os.environ.get("HF_ENDPOINT", "//huggingface.co")
    host = urlsplit(address).hostname or address
    return {host, REDIRECTS.get(host, host)}


def portable_digest(settings: ModelSettings) -> str | None:
    """The digest of the model's weights, if a site may take them from its weights folder. Only safetensors do."""
    pin = settings.pin
    is_portable = pin and settings.pretrained and (pin.file or "").endswith(".safetensors")
    return settings.weights_sha256 or (pin.sha256 if pin and is_portable else None)


def handed_digest(settings: ModelSettings) -> str | None:
    """The digest of the weights that the coordinator hands to the sites, if it does.

    A model that is named by its repository may be gated, so each site downloads that one itself.
    """
    return settings.weights_sha256 if hub_repository(settings.name) else portable_digest(settings)


def pin_of(settings: ModelSettings) -> Pin | None:
    """The settings' pin, or else one for what is published now. None if nothing published is used."""
    repository = hub_repository(settings.name)
    downloads = settings.pretrained and not settings.weights_sha256
    if settings.pin or not (downloads or repository):
        return settings.pin
    with loading(settings):
        revision = config = None
        origin = _origin(settings.name)
        if repository:
            revision, config = _hub_config(repository)
        if origin is None:
            return None
        if not downloads:
            return Pin(source=origin.source, revision=revision, config=config)
        for file in origin.files:
            if path := _fetch(origin.source, file, revision):
                revision = None if _is_url(origin.source) else _revision_of(path)
                return Pin(
                    source=origin.source, file=file, revision=revision, sha256=_digest(path), config=config
                )
    raise ModelError(
        f"{origin.source} has no {origin.files[0]}. Save its weights as one safetensors file, and name that "
        "file by weights_sha256."
    )


def weights_file(settings: ModelSettings, pin: Pin | None, folder: Path | None) -> Path | None:
    """The starting weights, checked against their digest. A copy in the site's `folder` comes first."""
    digest = settings.weights_sha256 or (pin.sha256 if pin and settings.pretrained else None)
    if digest is None:
        return None
    own = (folder or Path()) / f"{digest}.safetensors"
    if folder and portable_digest(settings.model_copy(update={"pin": pin})) and own.is_file():
        if _digest(own) != digest:
            raise ModelError(f"{own} does not have the SHA-256 digest in its name. Get the file again.")
        return own
    place = f"{own.name} in {folder or 'a weights folder'}"
    if settings.weights_sha256 or pin is None:
        raise ModelError(f"The model's weights are missing. Put {place}.")
    origin = _origin(settings.name)
    if origin is None or pin.source != origin.source or pin.file not in origin.files:
        raise ModelError(f'The pin names {pin.source}, which is not where "{settings.name}" is published.')
    with loading(settings):
        path = _fetch(pin.source, pin.file, pin.revision)
    if path is None or _digest(path) != digest:
        raise ModelError(
            f"{path or pin.source} does not hold the weights that the plan pins. Delete a damaged download, "
            f"or get the file from another member and put it as {place}."
        )
    return path


def timm_registry() -> Any:
    """timm, with the architectures that installed packages add to it."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    import timm

    for installed in entry_points(group="fedward.models"):
        installed.load()  # Importing it registers its architectures.
    return timm


@contextmanager
def loading(settings: ModelSettings) -> Iterator[None]:
    """Turn whatever the libraries raise into an error with a remedy."""
    if settings.weights_sha256:
        remedy = "Check that the file named by weights_sha256 holds this architecture's weights."
    elif hub_repository(settings.name):
        remedy = (
            "Check the name and the connection. A gated model needs this machine's own token in HF_TOKEN."
        )
    elif settings.pretrained:
        remedy = (
            "Connect this machine, name a local file by weights_sha256, or set the model's pretrained=false."
        )
    else:
        remedy = "Choose another model or image_size."
    try:
        yield
    except ModelError:
        raise
    except Exception as error:
        raise ModelError(f'"{settings.name}" cannot be loaded ({str(error)[:300]}). {remedy}') from None


def _origin(name: str) -> Origin | None:
    if repository := hub_repository(name):
        return Origin(repository, ("model.safetensors", "open_clip_model.safetensors"))
    if name in OWN_BODIES:
        return None
    if name == "alexnet":
        from torchvision.models import AlexNet_Weights

        url = AlexNet_Weights.IMAGENET1K_V1.url
    else:
        timm = timm_registry()
        if name not in (*timm.list_models(), *timm.list_models(include_tags=True)):
            return None
        published = timm.models.get_pretrained_cfg(name) or timm.models.PretrainedCfg()
        if published.hf_hub_id:
            file = published.hf_hub_filename or "pytorch_model.bin"
            safe = re.sub(r"(pytorch_)?([^/]*?)\.bin$", r"\2.safetensors", file.replace("_pytorch_", "_"))
            return Origin(published.hf_hub_id, (safe, file))
        url = published.url
    return Origin(url, (urlsplit(url).path.rpartition("/")[2],)) if url else None


def _hub_config(repository: str) -> tuple[str, str]:
    """The repository's revision, and all that it says about the architecture and its input, as JSON."""
    path = _fetch(repository, "config.json", None)
    config = json.loads(path.read_bytes()) if path else {}
    if path and "architecture" in config:
        described = {"library": "timm", "model": config}
    elif path and "model_type" in config:
        processor = _fetch(repository, "preprocessor_config.json", _revision_of(path))
        pixels = json.loads(processor.read_bytes()) if processor else {}
        scaling = {"mean": pixels.get("image_mean"), "std": pixels.get("image_std")}
        if pixels.get("do_normalize") is False:
            scaling = {"mean": [0, 0, 0], "std": [1, 1, 1]}
        described = {"library": "transformers", "model": config, **scaling}
    elif path := _fetch(repository, "open_clip_config.json", None):
        config = json.loads(path.read_bytes())
        scaling = {key: config.get("preprocess_cfg", {}).get(key) for key in ("mean", "std")}
        described = {"library": "open_clip", "model": config["model_cfg"], **scaling}
    else:
        raise ModelError(
            f"{repository} has no config of timm, transformers or open_clip. Choose another model."
        )
    for labels in ("id2label", "label2id", "label_names", "label_descriptions", "labels"):
        config.pop(labels, None)
    text = json.dumps(described, sort_keys=True)
    if len(text) > _LARGEST_CONFIG:
        raise ModelError(f"{repository}'s config is over {_LARGEST_CONFIG} characters. Choose another model.")
    return _revision_of(path), text


def _fetch(source: str, file: str, revision: str | None) -> Path | None:
    """A published file, downloaded unless it is cached. None if the source has no such file."""
    if _is_url(source):
        return _fetch_url(source, file)
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from huggingface_hub import constants, errors, hf_hub_download, try_to_load_from_cache

    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, _LONGEST_HUB_WAIT)

    repository, _, branch = source.partition("@")
    revision = revision or branch or None
    if (cached := try_to_load_from_cache(repository, file, revision=revision)) is not None:
        return Path(cached) if isinstance(cached, str) else None  # The cache also records what is absent.
    try:
        return Path(hf_hub_download(repository, file, revision=revision))
    except errors.RemoteEntryNotFoundError:
        return None


def _fetch_url(url: str, file: str) -> Path:
    import torch.hub

    path = Path(torch.hub.get_dir(), "checkpoints", file)
    if not path.is_file():
        path.parent.mkdir(parents=True, exist_ok=True)
        # PyTorch's files carry the start of their digest in their name.
        digest = re.search(r"-([0-9a-f]{8,})\.", file) if "download.pytorch.org" in url else None
        before = socket.getdefaulttimeout()
        socket.setdefaulttimeout(DOWNLOAD_SILENCE_SECONDS)  # This download has no deadline of its own.
        try:
            torch.hub.download_url_to_file(url, str(path), digest and digest[1])
        finally:
            socket.setdefaulttimeout(before)
    return path


def _is_url(source: str) -> bool:
    return "://" in source


def _revision_of(cached: Path) -> str:
    """The hub's cache keeps a file as `snapshots/REVISION/FILE`."""
    return next(folder.name for folder in cached.parents if folder.parent.name == "snapshots")


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
