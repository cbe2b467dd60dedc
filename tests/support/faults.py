"""Faults inside real processes. Each waits for a file that names its party, study and round, and what to do."""

import os
import signal
import sys
import time
from pathlib import Path


def arm(folder):
    """Called at the start of every Python process of a test's deployment."""
    words = sys.orig_argv[1:]
    if words[1:3] == ["site", "start"]:
        _arm_site(Path(folder))
    elif words and words[0].endswith("flwr-serverapp"):
        _arm_coordinator(Path(folder))


def _due(order):
    return order.read_text() if order.exists() else None


def _stand_still(order):
    order.with_suffix(".reached").touch()
    while order.exists():
        time.sleep(0.05)


def _arm_site(folder):
    from clients import releases, serving
    from fedward_core.rounds.weights import WeightsRound
    from fedward_core.versions import Update

    update, trained_weights, admit = releases.update, WeightsRound.contribute, serving.admit

    def faulty_training(kind, trainer, state, round_):
        weights = trained_weights(kind, trainer, state, round_)
        if _due(folder / f"{trainer.member.name}-{kind.plan.settings.name}-{round_}") == "nan":
            weights[0] = float("nan")
        return weights

    def faulty_update(site, terms, *arguments):
        order = folder / f"{site.member.name}-{site.plan.settings.name}-{terms.round}"
        if _due(order) == "pause first":
            _stand_still(order)
        content = update(site, terms, *arguments)
        if _due(order) == "pause":  # The update is charged and saved, and has not left.
            _stand_still(order)
        if _due(order) == "truncate":
            whole = Update.from_bytes(content)
            return whole.model_copy(update={"payload": whole.payload[:-1000]}).to_bytes()
        return content

    def faulty_admit(site, request):
        admit(site, request)
        if _due(order := folder / f"{site.member.name}-{site.plan.settings.name}-query"):
            _stand_still(order)

    releases.update, serving.admit = faulty_update, faulty_admit
    WeightsRound.contribute = faulty_training


def _arm_coordinator(folder):
    from fedward_core.plan import Plan
    from fedward_core.store import Store
    from fedward_core.versions import Aggregate

    put = Store.put

    def faulty_put(store, content):
        terms = Aggregate.from_bytes(content).terms
        (run,) = (
            path.parent
            for path in store.folder.parents[1].glob("*/*/plan.json")
            if Plan.load(path).study_id == terms.study
        )
        order = folder / f"hub-{run.name}-{terms.round}"
        if _due(order) == "half saved":
            os.fsync = lambda descriptor: (os.ftruncate(descriptor, len(content) // 2), _freeze(order))
        digest = put(store, content)
        if _due(order) == "saved":
            _freeze(order)
        return digest

    Store.put = faulty_put


def _freeze(order):
    order.with_suffix(".reached").touch()
    os.kill(os.getpid(), signal.SIGSTOP)
