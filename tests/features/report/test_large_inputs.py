"""The report on long scales and large crowds, under a memory limit."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

from reviewer.core.label import Label
from reviewer.store.labels import add_labels
from tests.support.builders import insert_labels, insert_verdicts, make_project

MEMORY_LIMIT_BYTES = 300 * 2**20
LIMITED_MAIN = f"""
import resource, runpy
resource.setrlimit(resource.RLIMIT_DATA, ({MEMORY_LIMIT_BYTES}, {MEMORY_LIMIT_BYTES}))
runpy.run_module("reviewer", run_name="__main__")
"""
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces RLIMIT_DATA")


def run_limited_report(project_directory, *options):
    process = subprocess.run(
        [sys.executable, "-c", LIMITED_MAIN, "report", "--json", *options],
        cwd=project_directory,
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
        capture_output=True,
        check=True,
    )
    return json.loads(process.stdout)["criteria"]["correct"]


def test_detailed_report_on_101_point_scale_fits_the_limit(tmp_path):
    rng = np.random.default_rng(0)
    scores = np.clip(rng.integers(101, size=100) + rng.integers(-6, 7, size=(9, 100)), 0, 100)
    rubric = f'[criteria.correct]\nkind = "ordinal"\nquestion = "How good?"\nvalues = {list(range(101))}\n'
    with make_project(tmp_path, rubric, 100) as project:
        for index, labels in enumerate(scores[:-1]):
            insert_labels(project, f"rater{index}", labels)
        insert_verdicts(project, "j", scores[-1])
    assert run_limited_report(tmp_path, "--detail")["judges"]["j"]["status"] == "trusted"


def test_report_on_1000_raters_fits_the_limit_and_lists_a_bounded_number_of_pairs(tmp_path):
    values = ["pass", "fail"] * 1000
    with make_project(tmp_path, traces=2000) as project:
        insert_labels(project, "rater0", values[:1])
        wording = project.rubric.get_criterion("correct").content_hash
        labels = [
            Label(index + 1, f"rater{(index + offset) % 1000}", "correct", value, wording=wording)
            for index, value in enumerate(values)
            for offset in (1, 2, 5)
        ]
        add_labels(project.db, labels)
        insert_verdicts(project, "j", values)
    criterion = run_limited_report(tmp_path)
    assert criterion["judges"]["j"]["status"] == "trusted" and len(criterion["humans"]["raters"]) == 1000
    assert len(criterion["humans"]["pairs"]) == 300 and criterion["humans"]["omitted_pairs"] >= 2700
