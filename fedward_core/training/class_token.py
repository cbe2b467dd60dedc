"""A Vision Transformer that reads only its class token need not finish the other tokens in its last block."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from torch import Tensor, nn

from fedward_core.models.pooling import is_plain_vit


@contextmanager
def only_class_token(network: nn.Module) -> Iterator[None]:
    """Within it, `network` gives the same logits for less work. Its last block's other tokens are wrong."""
    body: Any = getattr(network, "body", None)
    with ExitStack() as hooks:
        if is_plain_vit(body) and body.global_pool == "token" and type(body.blocks[-1]).__name__ == "Block":
            # Past the attention, each token is on its own. The residual sums spread the one result over all.
            for layer in (body.blocks[-1].attn.proj, body.blocks[-1].norm2):
                hooks.enter_context(layer.register_forward_pre_hook(_first_token))
        yield


def _first_token(_: nn.Module, inputs: tuple[Tensor]) -> Tensor:
    return inputs[0][:, :1]
