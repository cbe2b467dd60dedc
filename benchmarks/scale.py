"""How a round grows with sites and with the model: encrypted, on the ledger, through `flwr run`.

Every site has the same number of generated images. `ratio` is the worse, over the two models, of the
time per site and round at 100 sites over that at 10.
"""

import argparse
import itertools
import json
import statistics
import tempfile
import threading
from contextlib import suppress

import psutil

from fedward.simulation import run_simulation
from fl_app.config import settings_from

MODELS = ("net", "regnetx_002")
"""0.23 and 2.3 million parameters."""
IMAGES_PER_SITE = 15


def measure(sites: int, model: str) -> dict[str, float]:
    peak, done = 0, threading.Event()

    def watch_the_server_app() -> None:
        nonlocal peak
        while not done.wait(0.25):
            for process in psutil.Process().children(recursive=True):
                with suppress(psutil.Error):
                    if process.name() == "flwr-simulation":
                        peak = max(peak, process.memory_info().rss)

    threading.Thread(target=watch_the_server_app, daemon=True).start()
    with tempfile.TemporaryDirectory() as folder:
        study = ["kind=joint", "ensemble.models=[]", f"model.name={model}", "rounds=3"]
        study += [f"partition.hospitals={sites}", "partition.sites_per_hospital=1", f"out={folder}"]
        study += [f"data.generated={IMAGES_PER_SITE * sites}", "training.learning_rate=0.001"]
        study += ["data.val_fraction=0.1", "data.test_fraction=0.1", "engine=flower"]
        run = run_simulation(
            settings_from([*study, "report.baseline=false", "report.curve_points=0"]), quiet=True
        )
        rounds = [event for event in run.events() if event.phase == "train" and event.round]
    done.set()
    # From one round's end to the next, so that the coordinator's own work counts, and first loading does not.
    seconds = statistics.mean(later.time - earlier.time for earlier, later in itertools.pairwise(rounds))
    return {
        "seconds_per_site_round": round(seconds / sites, 4),
        "update_mb": round(rounds[-1].received / sites / 1e6, 2),
        "server_app_peak_mb": round(peak / 1e6),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sites", type=int, nargs=2, default=[10, 100])
    few, many = parser.parse_args().sites
    results, ratios = {}, []
    for name in MODELS:
        for sites in (few, many):
            results[f"{name}, {sites} sites"] = measure(sites, name)
            print(f"{name}, {sites} sites: {results[f'{name}, {sites} sites']}", flush=True)
        small, large = (results[f"{name}, {sites} sites"]["seconds_per_site_round"] for sites in (few, many))
        ratios.append(large / small)
    print(json.dumps({**results, "ratio": round(max(ratios), 3)}))


if __name__ == "__main__":
    main()
