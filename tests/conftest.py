"""Fixtures for all tests."""

import contextlib
import io
import json
import os
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import settings

from reviewer.cli.main import main

SHARED_DIRECTORY = Path(os.environ.get("REVIEWER_SHARED", Path(__file__).parents[2] / "shared"))

pytest.register_assert_rewrite("tests.support")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared():
    """Return the directory of the public data sets, or skip the test if it is missing."""
    if not SHARED_DIRECTORY.is_dir():
        pytest.skip("the public data sets are not in ../shared")
    return SHARED_DIRECTORY


@pytest.fixture(autouse=True)
def isolate_credentials(monkeypatch, tmp_path_factory):
    for name in list(os.environ):
        if name.startswith(("ANTHROPIC_", "OPENAI_", "AWS_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path_factory.getbasetemp() / "config"))
    monkeypatch.setenv("ANTHROPIC_CONFIG_DIR", str(tmp_path_factory.getbasetemp() / "config"))


@dataclass
class CliResult:
    """The exit code, stdout and stderr of one CLI run."""

    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """Return a function that runs `reviewer` in this process, in an empty directory.

    The function asserts that the exit code equals `code`, unless `code` is None.
    """
    monkeypatch.chdir(tmp_path)

    def run_cli(*arguments, code=0, stdin=b""):
        stdout, stderr = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2))
        with (
            monkeypatch.context() as patch,
            contextlib.redirect_stdout(stdout),
            contextlib.redirect_stderr(stderr),
        ):
            patch.setattr(sys, "argv", ["reviewer", *map(str, arguments)])
            patch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(io.BytesIO(stdin)), "utf-8"))
            with pytest.raises(SystemExit) as exit_info:
                main()
        result = CliResult(
            exit_info.value.code or 0, stdout.buffer.getvalue().decode(), stderr.buffer.getvalue().decode()
        )
        assert code is None or result.code == code, result.out + result.err
        return result

    return run_cli
