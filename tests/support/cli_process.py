"""Fixtures for a small labelled project and for running the CLI in a subprocess."""

import os
import subprocess
import sys

import pytest

from tests.support.builders import RUBRIC, insert_labels, make_project

RULES_JUDGE_RUBRIC = 'name = "small"' + RUBRIC + '[judges.short]\nprovider = "rules"\nmax_words = 5\n'


@pytest.fixture
def project(tmp_path):
    with make_project(tmp_path, RULES_JUDGE_RUBRIC, traces=20) as labelled_project:
        for rater in ("ana", "漢"):
            insert_labels(labelled_project, rater, ["pass", "fail"] * 5)
        yield labelled_project


@pytest.fixture
def process(tmp_path):
    """Return a function that runs `reviewer` in a subprocess, after the Python statements in `before`."""

    def run_process(*arguments, before="", env=None, stdout=subprocess.PIPE):
        script = f"{before}\nfrom reviewer.cli.main import main\nmain()"
        completed = subprocess.run(
            [sys.executable, "-c", script, *arguments],
            cwd=tmp_path, env=os.environ | (env or {}), stdout=stdout, stderr=subprocess.PIPE, timeout=60,
        )  # fmt: skip
        assert b"Traceback" not in completed.stderr
        assert b"Exception ignored" not in completed.stderr
        return completed

    return run_process
