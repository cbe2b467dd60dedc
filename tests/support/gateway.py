"""A real gateway in this process, with no Flower behind it, and an echo in the dealer's place."""

import asyncio
from contextlib import ExitStack, contextmanager
from functools import cached_property

from contracts.embedded import EmbeddedChain
from deployment.coordinator.gateway import Gateway
from deployment.coordinator.home import CoordinatorHome
from deployment.coordinator.presence import Presence
from deployment.coordinator.queue import StudyQueue
from deployment.link import transport
from deployment.link.cards import Endpoint
from deployment.link.greetings import CHAIN


class EchoBehind(ExitStack):
    """The echo is open to the sites in `allowed`."""

    def __init__(self, home, port):
        super().__init__()
        self.home, self.port, self.allowed = home, port, {"north"}

    def may_train(self, site):
        return False

    def tunnel(self, site, name):
        if name == CHAIN:
            return Endpoint.from_text(self._chain.removeprefix("http://"))
        return Endpoint(host="127.0.0.1", port=self.port) if site in self.allowed else None

    @cached_property
    def _chain(self):
        chain = EmbeddedChain(self.home.folder / "chain")
        self.callback(chain.stop)
        return chain.start()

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
        with behind:
            yield behind
    server.close()
    echo.close()
