"""Shared fixtures that these tests request."""

from tests.support.cli_process import process, project

__all__ = ["process", "project"]
