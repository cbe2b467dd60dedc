"""A real gateway in this process, with nothing behind it but an echo for a chain."""

import asyncio
from contextlib import contextmanager

from deployment.coordinator.gateway import Gateway
from deployment.coordinator.home import CoordinatorHome
from deployment.coordinator.presence import Presence
from deployment.coordinator.queue import StudyQueue
from deployment.link import transport
from deployment.link.cards import Endpoint


class EchoBehind:
    """Its tunnels are open to the sites in `allowed`."""

    def __init__(self, home, port):
        self.home, self.port, self.allowed = home, port, {"north"}

    def may_train(self, site):
        return False

    def tunnel(self, site, name):
        return Endpoint(host="127.0.0.1", port=self.port) if site in self.allowed else None

    def notices(self, site):
        return list(map(StudyQueue(self.home, Presence()).notice, self.home.plans_naming(site)))


async def _echo(reader, writer):
    with transport.closing(writer):
        while data := await reader.read(100):
            writer.write(data)


@contextmanager
def running_gateway(consortium):
    home = CoordinatorHome(consortium.hub)
    with transport.background_loop() as loop:
        echo = loop.call(asyncio.start_server(_echo, "127.0.0.1", 0))
        behind = EchoBehind(home, echo.sockets[0].getsockname()[1])
        server = loop.call(Gateway(home, behind).listen(Endpoint.from_text(consortium.address)))
        yield behind
    server.close()
    echo.close()
