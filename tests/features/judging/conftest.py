"""Shared fixtures that these tests request."""

from tests.support.judge_fixtures import server, short_waits

__all__ = ["server", "short_waits"]
