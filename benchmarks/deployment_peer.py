"""The peer of `benchmarks.deployment`: Flower's FedAvg around a PyTorch LeNet, with no protection at all.

It is copied into a bundle of its own, and imports nothing of fedward.
"""

import json
import time
from pathlib import Path

import torch
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg
from torch import nn

server_app = ServerApp()
client_app = ClientApp()


def lenet() -> nn.Module:
    """The layers of fedward's `lenet`."""
    return nn.Sequential(
        *(nn.Conv2d(3, 16, 5), nn.MaxPool2d(2), nn.ReLU()),
        *(nn.Conv2d(16, 32, 3), nn.MaxPool2d(2), nn.ReLU()),
        *(nn.AvgPool2d(3, 2), nn.Flatten(), nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, 4)),
    )


def train(message: Message, context: Context) -> Message:
    model, count = lenet(), int(context.run_config["images"])
    model.load_state_dict(message.content.array_records["arrays"].to_torch_state_dict())
    # Random pixels take as long to train on as any others, and nothing to load.
    images, labels = torch.rand(count, 3, 28, 28), torch.randint(4, (count,))
    optimiser = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    for batch in torch.randperm(count).split(64):
        optimiser.zero_grad()
        nn.functional.cross_entropy(model(images[batch]), labels[batch]).backward()
        optimiser.step()
    reply = RecordDict(
        {"arrays": ArrayRecord(model.state_dict()), "metrics": MetricRecord({"num-examples": count})}
    )
    return Message(reply, reply_to=message)


client_app.train()(train)


@server_app.main()
def main(grid: Grid, context: Context) -> None:
    sites, ends = int(context.run_config["sites"]), []
    strategy = FedAvg(fraction_evaluate=0, min_train_nodes=sites, min_available_nodes=sites)
    result = strategy.start(
        grid,
        ArrayRecord(lenet().state_dict()),
        rounds := int(context.run_config["rounds"]),
        evaluate_fn=lambda *_: ends.append(time.time()),
    )
    if len(result.train_metrics_clientapp) == rounds:
        Path(str(context.run_config["out"])).write_text(json.dumps(ends))
