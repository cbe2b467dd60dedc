"""Writing an export's folder: whole and checked, or not at all."""

import runpy
import tempfile
from collections.abc import Callable
from pathlib import Path

import safetensors.torch
import torch
from jinja2 import Environment, PackageLoader, StrictUndefined, Template

from fedward.export.choice import ChosenModel
from fedward.export.description import Description, describe
from fedward.export.onnx_file import require_onnx, write_onnx
from fedward.export.plain import plain_form
from fedward.views.base import StudyView
from fedward_core import decoding
from fedward_core.errors import ModelError, StudyError
from fedward_core.files import write_atomically
from fedward_core.inputs import input_for
from fedward_core.models.classifier import Classifier
from fedward_core.text import as_markdown


def export(view: StudyView, chosen: ChosenModel, out: Path, *, onnx: bool) -> Path:
    """Write `chosen` into the new folder `out`."""
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise StudyError(f"{out} exists, and an export overwrites nothing. Name a new folder.")
    if onnx:
        require_onnx()
    classifier = chosen.classifier(view.home.weights)
    description = describe(view, chosen, classifier)
    out.resolve().parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out.resolve().parent, prefix=".draft-") as scratch:
        draft = Path(scratch, "model")
        draft.mkdir(mode=0o700)
        _write(draft, classifier, description, onnx=onnx)
        draft.replace(out.resolve())
    return out


def write_model(folder: Path, classifier: Classifier) -> None:
    """The weights, and the code that loads them and reads images."""
    form = plain_form(classifier)
    scaling = {"image_size": classifier.settings.image_size, "mean": classifier.mean, "std": classifier.std}
    code = _template("model.py.jinja").render(
        form=form, settings=classifier.settings, reading=input_for(classifier.settings), **scaling
    )
    write_atomically(folder / "model.safetensors", safetensors.torch.save(form.tensors, {"format": "pt"}))
    write_atomically(folder / "model.py", code)
    for source in Path(decoding.__file__).parent.glob("*.py"):
        write_atomically(folder / "decoding" / source.name, source.read_bytes())


def _template(name: str) -> Template:
    templates = Environment(
        loader=PackageLoader("fedward.export"),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters["text"] = as_markdown
    return templates.get_template(name)


def _write(folder: Path, classifier: Classifier, description: Description, *, onnx: bool) -> None:
    write_model(folder, classifier)
    reading = input_for(classifier.settings)
    write_atomically(folder / "config.json", description.model_dump_json(indent=2))
    write_atomically(
        folder / "README.md",
        _template("README.md.jinja").render(
            **dict(description), code=classifier.task.plain_code, reading=reading, onnx=onnx
        ),
    )

    views = (3,) if reading.is_pooled else ()
    images = torch.randn(2, *views, *reading.shape, generator=torch.Generator().manual_seed(0))
    plain = runpy.run_path(str(folder / "model.py"))["load"]()
    _require_agreement(classifier, plain, images)
    if onnx:
        _require_agreement(classifier, write_onnx(plain, images, folder / "model.onnx"), images[:1])


@torch.no_grad()
def _require_agreement(
    classifier: Classifier, exported: Callable[[torch.Tensor], torch.Tensor], images: torch.Tensor
) -> None:
    expected = classifier(images)
    if not torch.allclose(exported(images), expected, rtol=0, atol=1e-3 * (1 + float(expected.abs().max()))):
        raise ModelError(
            f'"{classifier.settings.name}" answers differently once exported, so nothing was written. '
            "Use `fedward predict`, and report this model."
        )
