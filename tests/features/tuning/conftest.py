"""Shared fixtures that these tests request."""

from tests.support.tuning_fixtures import server

__all__ = ["server"]
