"""The two ends of encrypted inference: `serve` at the model's owner, and `infer` where the images are."""

from fedward_core.mpc.asking import infer
from fedward_core.mpc.link import Link
from fedward_core.mpc.serving import QueryRequest, serve

__all__ = ["Link", "QueryRequest", "infer", "serve"]
