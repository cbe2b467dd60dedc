"""The price of encryption and the ledger: a whole study over plain Flower FedAvg, in wall time.

Both train all of ResNet18 with the same code, data and rounds, through `flwr run`, start-up included.
Patient privacy is off in both: `benchmarks.training` measures its price.
"""

import argparse
import json
import os
import tempfile
import time
from pathlib import Path

from fedward.simulation import run_simulation
from fedward_core.data.sources import read_catalogue
from fedward_core.flower import launch
from fl_app.config import settings_from
from sim import engines
from sim.partition import partition
from sim.settings import SimulationSettings

STUDY = [
    *("kind=joint", "ensemble.models=[]", "model.name=resnet18", "model.image_size=100", "rounds=3"),
    *("data.generated=10000", "partition.by=iid", "partition.hospitals=4", "partition.sites_per_hospital=1"),
    *("training.learning_rate=0.01", "training.batch_size=128", "privacy.enabled=false"),
    *("data.val_fraction=0.1", "data.test_fraction=0.1", "report.baseline=false", "report.curve_points=0"),
    "engine=flower",
]


def run_plain(settings: SimulationSettings, folder: Path) -> float:
    """Returns the test accuracy."""
    app = launch.APP.replace("fl_app.server_app:app", "benchmarks.plain_fedavg:server_app")
    app = app.replace("fl_app.client_app:app", "benchmarks.plain_fedavg:client_app")
    with launch.superlink(["--insecure", "--simulation"]) as link:
        catalogue = read_catalogue(settings.data, scratch=folder, seed=settings.seed)
        shares = partition(catalogue, settings.partition, settings.seed).shares
        for site, share in enumerate(shares):
            share.catalogue.save(folder / f"{site}.json")
        (folder / "settings.json").write_text(settings.study(classes=catalogue.classes).model_dump_json())
        flags = engines.flower_flags(len(shares))
        return float(link.run(folder, lambda event: None, flags, app=app).text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "overrides", nargs="*", metavar="KEY=VALUE", help="such as data.path; by default generated tiles"
    )
    overrides = parser.parse_args().overrides
    # Opacus installs a package of the same name as this one, which Flower's processes would otherwise find.
    os.environ["PYTHONPATH"] = str(Path(__file__).parents[1])
    with tempfile.TemporaryDirectory() as folder:
        settings = settings_from([*STUDY, *overrides, f"out={folder}/ours"])
        started = time.perf_counter()
        test = run_simulation(settings).summary.test
        between = time.perf_counter()
        plain_accuracy = run_plain(settings, Path(folder))
        ours, plain = between - started, time.perf_counter() - between
    accuracies = {
        "ours_accuracy": test and test.accuracy,
        "plain_accuracy": round(plain_accuracy, 4),
    }
    print(
        json.dumps(
            {
                "ours_s": round(ours, 1),
                "plain_s": round(plain, 1),
                **accuracies,
                "ratio": round(ours / plain, 3),
            }
        )
    )


if __name__ == "__main__":
    main()
