"""Local training as Flower's PyTorch quickstart and Opacus's image example teach it, written in their manner.

Both decode and transform each image through a DataLoader and train in float32, with TF32 on a GPU. The loader has no
workers, since each side gets one thread.
"""

import warnings
from collections.abc import Callable, Sequence

import torch
from opacus import PrivacyEngine
from PIL import Image
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms
from torchvision.ops import FrozenBatchNorm2d

from fedward_core.dp.mechanism import Mechanism
from fedward_core.models.classifier import Classifier
from fedward_core.settings import TrainingSettings


class ImageFiles(Dataset[tuple[Tensor, int]]):
    def __init__(self, model: Classifier, images: Sequence[str], labels: Sequence[int]) -> None:
        self.images, self.labels = images, labels
        self.transform = transforms.Compose(
            [
                transforms.Resize((model.settings.image_size,) * 2),
                transforms.RandomHorizontalFlip(),
                transforms.RandomVerticalFlip(),
                transforms.ToTensor(),
                transforms.Normalize(model.mean, model.std),
            ]
        )

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        return self.transform(Image.open(self.images[index]).convert("RGB")), self.labels[index]


def network_for(model: Classifier, *, private: bool) -> nn.Module:
    """A copy with the same weights. Opacus allows no live BatchNorm and no in-place operation.

    Its usual fix, GroupNorm, discards the pretrained statistics. So it gets them frozen, as in fedward.
    """
    network = model.for_encryption().requires_grad_(True)
    if not private:
        return network
    for name, layer in list(network.named_modules()):
        if isinstance(layer, nn.BatchNorm2d):
            frozen = FrozenBatchNorm2d(layer.num_features, layer.eps)
            frozen.load_state_dict(layer.state_dict())
            network.set_submodule(name, frozen)
    in_place = [layer for layer in network.modules() if isinstance(layer, nn.ReLU) and layer.inplace]
    for layer in in_place:
        layer.inplace = False
    # Tracing rewrites ResNet's `x += shortcut` as a plain sum.
    return torch.fx.symbolic_trace(network) if in_place else network


def quickstart(network: nn.Module, files: ImageFiles, settings: TrainingSettings) -> None:
    loader = DataLoader(files, batch_size=settings.batch_size, shuffle=True)
    _fit(network.train(), _sgd(network, settings), loader, nn.CrossEntropyLoss(), settings.local_epochs)


def opacus_example(
    network: nn.Module, files: ImageFiles, settings: TrainingSettings, mechanism: Mechanism, mode: str
) -> None:
    """`mode` is how Opacus finds each image's gradient: "hooks", or "ghost", which also wraps the loss."""
    with warnings.catch_warnings(action="ignore"):
        wrapped, optimiser, *losses, loader = PrivacyEngine().make_private(
            module=network.train(),
            optimizer=_sgd(network, settings),
            data_loader=DataLoader(files, batch_size=settings.batch_size),
            noise_multiplier=mechanism.noise_multiplier,
            max_grad_norm=mechanism.clip,
            grad_sample_mode=mode,
        )
        _fit(
            wrapped, optimiser, loader, losses[0] if losses else nn.CrossEntropyLoss(), settings.local_epochs
        )
        wrapped.to_standard_module()


def _sgd(network: nn.Module, settings: TrainingSettings) -> torch.optim.SGD:
    assert settings.learning_rate is not None
    return torch.optim.SGD(network.parameters(), lr=settings.learning_rate, momentum=settings.momentum)


def _fit(
    network: nn.Module,
    optimiser: torch.optim.Optimizer,
    loader: DataLoader[tuple[Tensor, int]],
    loss: Callable[[Tensor, Tensor], Tensor],
    epochs: int,
) -> None:
    device = next(network.parameters()).device
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = True
    for _ in range(epochs):
        for images, labels in loader:
            optimiser.zero_grad()
            loss(network(images.to(device)), labels.to(device)).backward()
            optimiser.step()
