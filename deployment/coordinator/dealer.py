"""`python -m deployment.coordinator.dealer FOLDER PORT`: the consortium's dealer, on loopback, until it is stopped."""

import sys
import threading
from pathlib import Path

from deployment.coordinator.home import CoordinatorHome
from fedward_core.mpc.dealer import Dealer


def main(home: CoordinatorHome, port: int) -> None:
    """Serve every admitted site, under the coordinator's own key."""
    Dealer(home.identity, lambda: {site: card.party.public_key for site, card in home.cards.items()}).start(
        port
    )
    threading.Event().wait()


if __name__ == "__main__":
    main(CoordinatorHome.open(Path(sys.argv[1])), int(sys.argv[2]))
