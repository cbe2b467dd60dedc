import pytest

from tests.support.deployment import SITES, Consortium, follow_guide


@pytest.fixture(scope="session")
def guided(tmp_path_factory):
    """The guide's consortium, left running for the other tests."""
    with Consortium(tmp_path_factory.mktemp("consortium")) as consortium:
        consortium.printed = follow_guide(consortium)
        consortium.spent = {site: consortium.home(site).budget.spent() for site in SITES}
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
