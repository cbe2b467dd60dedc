import pytest

from fedward_core.he.site import SecretKey


@pytest.fixture(scope="session")
def key():
    return SecretKey.generate()
