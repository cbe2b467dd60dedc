import pytest

from contracts.embedded import EmbeddedChain
from tests.support.ledger import anvil


@pytest.fixture
def embedded_rpc(tmp_path_factory):
    chain = EmbeddedChain(tmp_path_factory.mktemp("chain"))
    yield chain.start(None)
    chain.stop()


@pytest.fixture(scope="session")
def served_rpc(tmp_path_factory):
    """An empty embedded chain with a port."""
    chain = EmbeddedChain(tmp_path_factory.mktemp("chain"))
    yield chain.start()
    chain.stop()


@pytest.fixture(scope="session")
def anvil_rpc():
    with anvil("--base-fee", "0", "--gas-price", "0", "--disable-min-priority-fee") as url:
        yield url


@pytest.fixture(params=["embedded", "anvil"])
def rpc(request):
    return request.getfixturevalue(f"{request.param}_rpc")


@pytest.fixture
def own_chain(tmp_path):
    chain = EmbeddedChain(tmp_path / "chain")
    yield chain
    chain.stop()
