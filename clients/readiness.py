"""What a site makes sure of before it acts on a message: that its home is current, and its images the approved ones."""

import time
from dataclasses import dataclass

from clients.inventory import Inventory
from clients.local_data import forget_examples
from clients.recovery import notice_restore
from clients.site import Site
from clients.standing import standing_of
from contracts.own_records import own_records

_SLOW_SECONDS = 1.0
_PAUSE_FACTOR = 10


def require_current_home(site: Site) -> None:
    """Compare the budget with what the site has signed on the ledger, once: a restore also restarts the site."""

    def compare() -> None:
        signed = own_records(site.rpc, site.identity.address)
        if site.has_joined and site.member.hospital in site.plan.settings.ledger.hospital_rpc:
            signed[site.plan.study_id] = site.ledger.own_records()
        notice_restore(site.home, signed)

    site.remember(require_current_home, compare)


@dataclass
class _Watch:
    inventory: Inventory
    catalogue_stamp: tuple[int, int] | None = None
    next_check: float = 0.0


def require_approved_images(site: Site) -> None:
    """Take up what the operator has dropped, then refuse to go on if a file has changed or vanished."""
    watch = site.remember(_Watch, lambda: _Watch(Inventory.load(site.home, site.plan)))
    status = site.files.catalogue_file.stat()
    if watch.catalogue_stamp != (stamp := (status.st_ino, status.st_mtime_ns)):
        if watch.catalogue_stamp is not None:
            forget_examples(site)
        watch.catalogue_stamp = stamp

    started = time.monotonic()
    if started < watch.next_check or standing_of(site.home, site.plan) != "open":
        return
    watch.inventory.require_unchanged(site.catalogue)
    # A head's features are all read when the site joins, so a later change to a file cannot reach a release.
    # A real site still looks, unless that is slow: whoever deletes a patient's file expects its use to stop.
    if all(site.plan.model_of(group).train == "head" for group in site.plan.groups):
        seconds = time.monotonic() - started
        if site.is_simulated and site.plan.settings.kind == "joint":
            watch.next_check = float("inf")
        elif seconds > _SLOW_SECONDS:
            watch.next_check = started + _PAUSE_FACTOR * seconds
