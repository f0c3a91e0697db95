import pytest

from reviewer.judges import endpoint
from reviewer.workflows import batching
from tests.stand_in import MockProviderServer


@pytest.fixture
def server():
    with MockProviderServer() as running:
        yield running


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(endpoint, "INITIAL_BACKOFF_SECONDS", 0.0001)
    monkeypatch.setattr(batching, "INITIAL_POLL_INTERVAL_SECONDS", 0.01)
