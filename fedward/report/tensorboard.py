"""The report's curves as TensorBoard scalars."""

import re
import shutil
from pathlib import Path

from fedward.views.base import StudyView
from fedward_core.errors import StudyError


def write_scalars(view: StudyView, folder: Path) -> None:
    """One TensorBoard run for the study and one per site in reach. Earlier ones in `folder` are replaced."""
    try:
        from tensorboard.summary import Writer
    except ImportError:
        raise StudyError(
            "The report is written, but report.tensorboard needs TensorBoard. "
            "Install it with `pip install '.[tensorboard]'` in a clone, then run `fedward report`."
        ) from None

    study = [("privacy/epsilon", epsilon, round_) for round_, epsilon in view.epsilon_by_round().items()]
    for event in view.events():
        if event.round is not None:
            costs = {"seconds": event.seconds, "bytes_sent": event.sent, "bytes_received": event.received}
            study += [(f"cost/{name}", value, event.round) for name, value in costs.items()]
    scalars = {"study": study}
    for place, (site, curve) in enumerate(view.curves().items(), start=1):
        # A site's name is the user's text, and must not become a path.
        scalars[f"site-{place}-{re.sub(r'[^A-Za-z0-9-]', '_', site)}"] = [
            (f"validation_exact/{name}", getattr(point, name), point.round)
            for point in curve
            for name in ("accuracy", "loss")
        ]
    for name, values in scalars.items():
        shutil.rmtree(folder / name, ignore_errors=True)
        (folder / name).mkdir(mode=0o700, parents=True)
        writer = Writer(str(folder / name))
        for tag, value, round_ in values:
            writer.add_scalar(tag, value, round_)
        writer.close()
