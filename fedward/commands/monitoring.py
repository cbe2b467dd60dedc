"""The options that both `start` commands take."""

from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from deployment.link.cards import Endpoint


def add_monitoring(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--console",
        type=int,
        default=0,
        metavar="PORT",
        help="the console's port on loopback; by default any free one",
    )
    parser.add_argument(
        "--metrics", metavar="HOST:PORT", help="serve figures for Prometheus there, such as 127.0.0.1:9470"
    )


def metrics_address(arguments: Namespace) -> Endpoint | None:
    from deployment.link.cards import Endpoint

    return Endpoint.from_text(arguments.metrics) if arguments.metrics else None
