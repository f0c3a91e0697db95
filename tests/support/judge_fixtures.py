"""Fixtures for tests that call a model: a mock provider server, and short retry and poll intervals."""

import pytest

from reviewer.features.judging import batch
from reviewer.judges import client
from tests.support.mock_server import MockProviderServer


@pytest.fixture
def server():
    with MockProviderServer() as mock_server:
        yield mock_server


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(client, "INITIAL_BACKOFF_SECONDS", 0.0001)
    monkeypatch.setattr(batch, "INITIAL_POLL_INTERVAL_SECONDS", 0.01)
