"""The image half of a transformers or open_clip model, as a body. An export holds a copy of this code."""

import inspect
from typing import Any

from torch import Tensor, nn


class TransformersTower(nn.Module):
    """Built from transformers' own classes only. Without `weights` it starts at random."""

    def __init__(self, config: dict[str, Any], weights: dict[str, Tensor] | None = None) -> None:
        super().__init__()
        import transformers

        described = transformers.AutoConfig.for_model(**config)
        kind: Any = transformers.MODEL_MAPPING[type(described)]
        options = _accepted(kind.__init__, add_pooling_layer=False)
        lacking = []
        if weights is None:
            whole = kind(described, **options)
        else:
            options |= {"state_dict": weights, "output_loading_info": True, "local_files_only": True}
            whole, report = kind.from_pretrained(None, config=described, dtype="float32", **options)
            lacking = report["missing_keys"]
        self.model = getattr(whole, "vision_model", whole)
        prefix = "" if self.model is whole else "vision_model."
        if lacking := [key for key in lacking if key.startswith(prefix) and "mask_token" not in key]:
            raise ValueError(f"the file lacks {min(lacking)}")
        self._options = _accepted(self.model.forward, interpolate_pos_encoding=True)

    def forward(self, images: Tensor) -> Tensor:
        output = self.model(pixel_values=images, **self._options)
        pooled = output.get("pooler_output")
        return output.last_hidden_state[:, 0] if pooled is None else pooled.flatten(1)

    def block_outputs(self, images: Tensor, taps: list[int] | None) -> list[Tensor]:
        """What the blocks numbered `taps` give, or all blocks."""
        states = self.model(pixel_values=images, output_hidden_states=True, **self._options).hidden_states[1:]
        return [states[tap] for tap in taps or range(len(states))]


class OpenClipTower(nn.Module):
    """Built from open_clip's own classes only. Without `weights` it starts at random."""

    def __init__(self, config: dict[str, Any], weights: dict[str, Tensor] | None = None) -> None:
        super().__init__()
        import open_clip

        no_text = {"context_length": 2, "vocab_size": 2, "width": 8, "heads": 1, "layers": 1}
        whole = open_clip.CLIP(config["embed_dim"], config["vision_cfg"], no_text, config["quick_gelu"])
        self.visual = whole.visual
        if weights is not None:
            weights = {key: values for key, values in weights.items() if key.startswith("visual.")}
            open_clip.model.resize_pos_embed(weights, whole)
            self.load_state_dict(weights)

    def forward(self, images: Tensor) -> Tensor:
        return self.visual(images)

    def block_outputs(self, images: Tensor, taps: list[int] | None) -> list[Tensor]:
        """What the blocks numbered `taps` give, or all blocks."""
        found = self.visual.forward_intermediates(images, taps, stop_early=True, intermediates_only=True)
        return found["image_intermediates"]


def _accepted(function: Any, **options: object) -> dict[str, Any]:
    return {key: value for key, value in options.items() if key in inspect.signature(function).parameters}
