import pytest

from tests.support.homes import Desk


@pytest.fixture
def desk(tmp_path):
    return Desk(tmp_path)
