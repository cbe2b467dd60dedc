"""Which pretrained weights a study needs at a site."""

from fedward_core.models.published import handed_digest
from fedward_core.plan import Plan


def weights_of(plan: Plan) -> dict[str, str]:
    """Each file's SHA-256, by its name in a home's `weights` folder."""
    digests = (handed_digest(plan.model_of(group)) for group in plan.groups)
    return {f"{digest}.safetensors": digest for digest in digests if digest}
