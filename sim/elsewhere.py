"""How each site's own models do on the other hospitals' patients. Only a simulation holds the images to tell."""

import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from clients import model_choice
from clients.local_data import model_of
from clients.results import Scored
from clients.site import Site
from fedward_core.folders import SimulationFolder
from fedward_core.summary import ADAPTED, ALONE, FEDERATED
from fedward_core.training.inputs import Inputs
from sim.engines import side_by_side, sites_at_once
from sim.homes import home_of

# All sites together score about this many images, so that the time does not grow with the square of their number.
_MOST_WITH_FROZEN_FEATURES = 20_000
_MOST_THROUGH_A_NETWORK = 1_500
_FEWEST_PER_SITE = 100


def score_elsewhere(run: Path, scored: list[Scored]) -> None:
    """Save those results in each site's folder. `scored` holds every member's own, in the plan's order."""
    plan = SimulationFolder(run).plan()
    sites = [Site(home_of(run, plan, member.name), plan) for member in plan.members]
    pooled = Scored.pooled(scored)
    images = np.array([image for site in sites for image in site.catalogue.split("test").images], object)
    hospitals = np.repeat([member.hospital for member in plan.members], [len(each.labels) for each in scored])
    if len(images) != len(pooled.labels):  # A site has dropped images since it scored them.
        return
    order = np.random.default_rng(0).permutation(len(images))
    inputs: dict[str, Inputs] = {}
    lock = threading.Lock()

    def score(site: Site, own: Scored) -> None:
        names = [name for name in (ALONE, ADAPTED) if name in own.probabilities]
        rows = order[hospitals[order] != site.member.hospital]
        if not names or not len(rows):
            return
        model = model_of(site)
        most = _MOST_THROUGH_A_NETWORK if model.backbone is None else _MOST_WITH_FROZEN_FEATURES
        rows = np.sort(rows[: max(most // len(sites), _FEWEST_PER_SITE)])
        if model.backbone is None:
            chosen = Inputs(model, images[rows].tolist(), site.home.cache)
        else:
            with lock:
                if site.group not in inputs:
                    inputs[site.group] = Inputs(model, images.tolist(), site.home.cache)
            chosen = inputs[site.group].among(rows)
        members = None if pooled.members is None else pooled.members.among(rows)
        probabilities = {FEDERATED: pooled.probabilities[FEDERATED][rows]}
        for name in names:
            probabilities[name] = model_choice.probabilities_of(
                site,
                name,
                images[rows].tolist(),
                inputs=chosen,
                members=members,
                alone=probabilities.get(ALONE),
            )
        noise = None if pooled.noise is None else pooled.noise[:, rows]
        results = Scored(
            pooled.labels[rows], pooled.patients[rows], own.training_counts, probabilities, noise=noise
        )
        results.save(site.folder, elsewhere=True)

    with (
        side_by_side(len(sites)) as share_cores,
        ThreadPoolExecutor(sites_at_once(len(sites)), initializer=share_cores) as pool,
    ):
        list(pool.map(score, sites, scored))
