from contextlib import closing

import pytest

from tests.support.mpc import Consortium


@pytest.fixture
def consortium():
    with closing(Consortium()) as running:
        yield running
