import pytest

from tests.support.deployment import JOINT, SITES, Consortium, follow_guide, small_backbone
from tests.support.gateway import running_gateway


@pytest.fixture(scope="session")
def guided(tmp_path_factory):
    """The consortium of the guide's first study, left running for the other tests."""
    with Consortium(tmp_path_factory.mktemp("consortium")) as consortium:
        consortium.printed = follow_guide(consortium, "A first study", small_backbone(consortium.folder))
        yield consortium


@pytest.fixture(scope="session")
def consortium(guided):
    """The same, with policies that allow many studies, and rounds without one of the three hospitals."""
    for site in SITES:
        guided.allow(site)
    return guided


@pytest.fixture
def own_consortium(tmp_path):
    with Consortium(tmp_path) as consortium:
        yield consortium


def _make(consortium):
    consortium.fedward("hub", f"coordinator init hub {consortium.address}")
    for site in ("north", "south"):
        consortium.add(site, max_epsilon_total=10)
    consortium.issue("first", JOINT)
    return consortium


@pytest.fixture
def made(own_consortium):
    """Two admitted sites and an issued plan. Nothing is running."""
    return _make(own_consortium)


@pytest.fixture(scope="session")
def unchanged(tmp_path_factory):
    """The same, shared by tests that change nothing."""
    return _make(Consortium(tmp_path_factory.mktemp("unchanged")))


@pytest.fixture
def gateway(made):
    """The same, behind a running gateway."""
    with running_gateway(made) as made.behind:
        yield made
