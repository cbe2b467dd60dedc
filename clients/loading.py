"""Building a site's models and extracting its features when it joins, before anything is charged.

That can take longer than the plan's deadline. So a real site does it in the background, and tells the
coordinator only whether it has finished.
"""

import threading
from concurrent.futures import Future, wait

from clients.local_data import asked_model_of, examples_of
from clients.site import Site
from fedward_core import bars
from fedward_core.data.catalogue import SPLITS
from fedward_core.training.inputs import Inputs

ANSWER_WITHIN_SECONDS = 10.0


def has_loaded(site: Site) -> bool:
    """Begin loading if need be, and wait briefly. An error is raised once, and the next call tries again."""
    if site.is_simulated:
        _load(site)
        return True
    loading = site.remember(has_loaded, lambda: _in_background(site))
    wait([loading], min(ANSWER_WITHIN_SECONDS, site.plan.settings.training.deadline / 4))
    if loading.done():
        del site.memory[has_loaded]
        loading.result()
        return True
    return False


def _in_background(site: Site) -> Future[None]:
    loading: Future[None] = Future()

    def work() -> None:
        try:
            _load(site)
        except BaseException as error:
            loading.set_exception(error)
        else:
            loading.set_result(None)

    threading.Thread(target=work, daemon=True).start()
    return loading


def _load(site: Site) -> None:
    plan, own = site.plan, site.plan.group_of(site.member)
    with bars.mirrored(site.home.progress_file):
        for group in plan.groups:
            if plan.model_of(group).train != "head":
                continue
            if group == own:
                for split in SPLITS:
                    with bars.labelled(f"{site.member.name}, {split}"):
                        examples_of(site, split)
            else:  # Another hospital's head is asked about this site's features from that hospital's backbone.
                held_out = site.catalogue.split("val").images + site.catalogue.split("test").images
                Inputs(asked_model_of(site, group)[0], held_out, site.home.cache)
