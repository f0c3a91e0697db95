"""Fixtures shared by the tuning and exporting tests."""

import pytest

from tests.support.mock_server import MockProviderServer
from tests.support.tuning import simulate_guided_judge


@pytest.fixture
def server():
    """A mock provider that responds with `simulate_guided_judge`."""
    with MockProviderServer(simulate_guided_judge) as mock_server:
        yield mock_server
