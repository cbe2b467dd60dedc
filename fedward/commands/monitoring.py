"""What the `start` and `status` commands of a site and of the coordinator share."""

from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from deployment.coordinator.status import CoordinatorStatus
    from deployment.link.cards import Endpoint
    from deployment.site.status import SiteStatus


def add_monitoring(start: ArgumentParser, status: ArgumentParser) -> None:
    status.add_argument("--json", action="store_true", help="print one JSON object")
    start.add_argument(
        "--console",
        type=int,
        default=0,
        metavar="PORT",
        help="the console's port on loopback; by default any free one",
    )
    start.add_argument(
        "--metrics", metavar="HOST:PORT", help="serve figures for Prometheus there, such as 127.0.0.1:9470"
    )


def metrics_address(arguments: Namespace) -> Endpoint | None:
    from deployment.link.cards import Endpoint

    return Endpoint.from_text(arguments.metrics) if arguments.metrics else None


def show_status(status: SiteStatus | CoordinatorStatus, arguments: Namespace) -> None:
    if arguments.json:
        print(status.model_dump_json(ensure_ascii=True))
    else:
        status.print()
