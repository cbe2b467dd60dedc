"""The exported model as one ONNX file."""

import os
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path

import torch
from torch import Tensor, nn

from fedward_core.errors import ModelError
from fedward_core.files import write_atomically


def require_onnx() -> None:
    if not all(map(find_spec, ("onnx", "onnxscript", "onnxruntime"))):
        raise ModelError(
            "--onnx needs ONNX's libraries. Install them with `pip install '.[onnx]'` in a clone."
        )


def write_onnx(model: nn.Module, images: Tensor, path: Path) -> Callable[[Tensor], Tensor]:
    """Returns the written file as a function, to be checked."""
    os.environ["ORT_DISABLE_TELEMETRY"] = (
        "1"  # Read on import. Without it, ONNX Runtime reports to its maker.
    )
    import onnxruntime
    from onnxscript.ir.passes.common import ClearMetadataAndDocStringPass

    try:
        program = torch.onnx.export(
            model,
            (images,),
            input_names=["images"],
            output_names=["logits"],
            dynamic_shapes=[{0: "batch", 1: "views"} if images.dim() == 5 else {0: "batch"}],
            verbose=False,
        )
        assert program is not None
        ClearMetadataAndDocStringPass()(program.model)  # It holds stack traces, with this machine's paths.
        write_atomically(path, program.model_proto.SerializeToString())
    except (torch.onnx.OnnxExporterError, ValueError) as error:
        raise ModelError(f"The model has no ONNX form ({str(error)[:300]}). Export without --onnx.") from None
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    return lambda batch: torch.from_numpy(session.run(None, {"images": batch.numpy()})[0])
