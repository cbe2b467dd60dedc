"""Pictures that show where in an image a model found its answer."""

import io
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from clients import model_choice, own_models
from fedward.answering import ModelInUse
from fedward_core.bars import track
from fedward_core.errors import StudyError
from fedward_core.files import write_atomically
from fedward_core.inputs import input_for
from fedward_core.models.attribution import evidence
from fedward_core.summary import SHARED
from fedward_core.training.pixels import normalise

_SIDE = 320
_COLD_TO_HOT = np.array([(20, 10, 60), (120, 30, 110), (230, 90, 40), (255, 245, 130)])


class HeatMapper:
    """Draws heat maps into a new folder. Make it before classifying, so that a refusal comes before the wait."""

    def __init__(self, used: ModelInUse, folder: Path) -> None:
        site = used.site
        if model_choice.asks_others(site, used.name):
            raise StudyError(
                "A heat map needs a model that the site holds, and an ensemble's other members stay with their "
                "hospitals. Add --model alone."
            )
        self._input = input_for(site.plan.model_of(site.group))
        if self._input.gathers:
            raise StudyError(
                f"Heat maps are drawn for single images, not for a {self._input.noun}. Leave them out."
            )
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise StudyError(f"{folder} exists, and heat maps overwrite nothing. Name a new folder.")
        self._used = used
        self._folder = folder

    def draw(self, references: Sequence[str], indices: np.ndarray) -> None:
        """Write `ROW-NAME.png` for each image: the image, and beside it what speaks for the class at its index."""
        site, name = self._used.site, self._used.name
        finished = own_models.shared_model(site) if name == SHARED else own_models.own_model(site, name)
        model = own_models.classifier_of(site, finished).eval()
        with track("Drawing heat maps", len(references)) as advance:
            for row, (reference, index) in enumerate(zip(references, indices.tolist(), strict=True), start=1):
                pixels = self._input.read_all([reference])
                heat = evidence(model, normalise(pixels, model.mean, model.std)[0], index).float().numpy()
                stem = re.sub(r"[^\w.-]", "_", Path(reference).stem)[:50]
                path = self._folder / f"{row:0{len(str(len(references)))}}-{stem}.png"
                write_atomically(path, _picture(pixels[0], heat), durable=False)
                advance(1)


def _picture(pixels: np.ndarray, heat: np.ndarray) -> bytes:
    """Each map is scaled to its own strongest part. What speaks against the class stays dark."""
    shown = Image.fromarray(pixels).resize((_SIDE, _SIDE), Image.Resampling.BICUBIC)
    smooth = np.asarray(Image.fromarray(heat).resize((_SIDE, _SIDE), Image.Resampling.BICUBIC)).clip(0)
    level = smooth / (smooth.max() or 1)
    stops = np.linspace(0, 1, len(_COLD_TO_HOT))
    colours = np.stack([np.interp(level, stops, channel) for channel in _COLD_TO_HOT.T], axis=-1)
    overlay = Image.blend(shown.convert("L").convert("RGB"), Image.fromarray(colours.astype(np.uint8)), 0.6)
    Image.fromarray(np.hstack([np.asarray(shown), np.asarray(overlay)])).save(
        content := io.BytesIO(), "PNG", compress_level=1
    )
    return content.getvalue()
