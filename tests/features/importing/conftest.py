"""Shared fixtures that these tests request."""

from tests.support.import_driver import empty_project, populated_project

__all__ = ["empty_project", "populated_project"]
