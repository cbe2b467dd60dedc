"""The peer of `benchmarks.overhead`: Flower's own FedAvg around fedward's training code, and nothing else."""

import json
from functools import cache
from pathlib import Path

from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg

from fedward_core.data.catalogue import Catalogue, Split
from fedward_core.events import Event, EventLog
from fedward_core.flower.launch import conducted_folder
from fedward_core.models.classifier import Classifier, build
from fedward_core.settings import StudySettings
from fedward_core.training import local
from fedward_core.training.inputs import Examples, Inputs

server_app = ServerApp()
client_app = ClientApp()


@cache
def _load(overrides: str) -> tuple[Path, StudySettings, Classifier]:
    folder = conducted_folder(overrides)
    assert folder is not None
    settings = StudySettings.model_validate_json((folder / "settings.json").read_bytes())
    return (
        folder,
        settings,
        build(settings.model, len(settings.classes), settings.seed, private_training=False),
    )


@cache
def _examples(overrides: str, site: int, split: Split) -> Examples:
    folder, _, model = _load(overrides)
    part = Catalogue.load(folder / f"{site}.json").split(split)
    return Examples(Inputs(model, part.images, folder), part.labels, part.patients)


def _receive(message: Message, context: Context, split: Split) -> tuple[StudySettings, Classifier, Examples]:
    overrides = str(context.run_config["overrides"])
    _, settings, model = _load(overrides)
    model.load_vector(message.content.array_records["arrays"].to_numpy_ndarrays()[0])
    return settings, model, _examples(overrides, int(context.node_config["partition-id"]), split)


def train(message: Message, context: Context) -> Message:
    settings, model, examples = _receive(message, context, "train")
    local.train(model, examples, settings.training, mechanism=None, size=len(examples.labels))
    metrics = MetricRecord({"num-examples": len(examples.labels)})
    return Message(
        RecordDict({"arrays": ArrayRecord([model.vector()]), "metrics": metrics}), reply_to=message
    )


def evaluate(message: Message, context: Context) -> Message:
    _, model, examples = _receive(message, context, "test")
    hits = local.predict(model, examples.inputs).argmax(axis=1) == examples.labels
    metrics = MetricRecord({"num-examples": len(hits), "accuracy": float(hits.mean())})
    return Message(RecordDict({"metrics": metrics}), reply_to=message)


client_app.train()(train)
client_app.evaluate()(evaluate)


@server_app.main()
def main(grid: Grid, context: Context) -> None:
    """Like a study, it scores the test images once, at the end."""
    folder, settings, model = _load(str(context.run_config["overrides"]))
    sites = len(list(folder.glob("[0-9]*.json")))
    training = FedAvg(fraction_evaluate=0, min_train_nodes=sites, min_available_nodes=sites)
    arrays = training.start(grid, ArrayRecord([model.vector()]), settings.rounds).arrays
    scores = FedAvg(fraction_train=0).start(grid, arrays, 1).evaluate_metrics_clientapp[1]
    EventLog(folder).add(Event(kind="completed", text=json.dumps(scores["accuracy"])))
