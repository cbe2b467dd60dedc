"""The exported model as one ONNX file."""

import io
import os
import warnings
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from fedward_core.errors import ModelError
from fedward_core.files import write_atomically

_NAMES: dict[str, Any] = {"input_names": ["images"], "output_names": ["logits"]}


def require_onnx() -> None:
    """Refuse before any work if the libraries are missing."""
    if not all(map(find_spec, ("onnx", "onnxscript", "onnxruntime"))):
        raise ModelError(
            "--onnx needs ONNX's libraries. Install them with `pip install '.[onnx]'` in a clone."
        )


def write_onnx(model: nn.Module, images: Tensor, path: Path) -> Callable[[Tensor], Tensor]:
    """Write `model`, for batches shaped like `images`. Returns the written file as a function, to be checked."""
    # ONNX Runtime reports to its maker unless this is set when it is first imported, here or by an exporter.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    try:
        content = _by_tracing(model, images)
        run = _as_function(content)
        # A trace can turn the batch size into a constant, so try another size.
        fewer = images[tuple(slice(1) for _ in _free_axes(images))].contiguous()
        torch.testing.assert_close(run(fewer), model(fewer), rtol=1e-3, atol=1e-3)
    except Exception:  # PyTorch and ONNX Runtime share no type of error.
        content = _by_compiling(model, images)
        run = _as_function(content)
    write_atomically(path, content)
    return run


def _by_tracing(model: nn.Module, images: Tensor) -> bytes:
    """PyTorch's older exporter. It fits most models, and takes about a second."""
    content: Any = io.BytesIO()
    batched = {"images": _free_axes(images), "logits": {0: "batch"}}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(model, (images,), content, dynamic_axes=batched, dynamo=False, **_NAMES)
    return content.getvalue()


def _by_compiling(model: nn.Module, images: Tensor) -> bytes:
    """PyTorch's newer exporter, which knows more operations and takes many times as long."""
    from onnxscript.ir.passes.common import ClearMetadataAndDocStringPass

    try:
        program = torch.onnx.export(
            model, (images,), dynamic_shapes=[_free_axes(images)], verbose=False, **_NAMES
        )
        assert program is not None
        ClearMetadataAndDocStringPass()(program.model)  # It holds stack traces, with this machine's paths.
        return program.model_proto.SerializeToString()
    except (torch.onnx.OnnxExporterError, ValueError) as error:
        raise ModelError(f"The model has no ONNX form ({str(error)[:300]}). Export without --onnx.") from None


def _free_axes(images: Tensor) -> dict[int, str]:
    return {0: "batch", 1: "views"} if images.dim() == 5 else {0: "batch"}


def _as_function(content: bytes) -> Callable[[Tensor], Tensor]:
    import onnxruntime

    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    return lambda batch: torch.from_numpy(session.run(None, {"images": batch.numpy()})[0])
