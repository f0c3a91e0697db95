"""Shared fixtures that these tests request."""

from tests.support.format_reader import read
from tests.support.import_driver import desk, empty

__all__ = ["desk", "empty", "read"]
