"""Safeguards against trusting a judge on unrepresentative or leaked evidence."""

from pathlib import Path

import numpy as np
import pytest

from reviewer.core.trace import Message
from reviewer.features.gold.holdout import record_dev_access
from reviewer.stats.stratification import select_most_uncertain
from tests.support.builders import insert_labels, insert_verdicts, make_project, make_trace
from tests.support.rating_sheets import build_criterion_report

GOLD_VALUES = ["pass", "fail"] * 100
FLAWED_VERDICTS = ["fail"] * 20 + GOLD_VALUES[20:]


def get_judge_json(cli):
    return cli("report", "--json").json["criteria"]["correct"]["judges"]["external"]


@pytest.mark.parametrize(("prompt_count", "status"), [(10, "inconclusive"), (20, "trusted")])
def test_trust_requires_minimum_prompt_count(cli, prompt_count, status):
    traces = [
        make_trace(index, messages=(Message("user", f"Question {index % prompt_count}"),))
        for index in range(200)
    ]
    with make_project(Path(), traces=traces) as project:
        insert_labels(project, "ana", GOLD_VALUES)
        insert_verdicts(project, "external", GOLD_VALUES)
    assert get_judge_json(cli)["status"] == status


def test_imported_judge_revised_after_dev_access_is_scored_on_test(cli, tmp_path, monkeypatch):
    with make_project(Path(), traces=200) as project:
        insert_labels(project, "ana", GOLD_VALUES)
        insert_verdicts(project, "external", FLAWED_VERDICTS)
        record_dev_access(project, "correct", "external", "disagreements")
        assert get_judge_json(cli)["scored_on"] == "all"
        insert_verdicts(project, "external", GOLD_VALUES)
    assert get_judge_json(cli)["scored_on"] == "test"
    cli("export", "gold", "-o", str(tmp_path / "gold"))
    (tmp_path / "copy").mkdir()
    monkeypatch.chdir(tmp_path / "copy")
    cli("init", "--from", str(tmp_path / "gold"))
    assert get_judge_json(cli)["scored_on"] == "test"


def test_fleiss_kappa_stays_within_its_range_on_uneven_labels():
    fleiss_kappa = build_criterion_report(["pppppp", "f-----"]).humans.fleiss_kappa
    assert -1 == fleiss_kappa.low == fleiss_kappa.value < fleiss_kappa.high <= 1


def test_uncertainty_selection_excludes_large_tie_on_coarse_scale():
    uncertainty = np.repeat([3.0, 2.0, 1.0], [17, 53, 30])
    assert select_most_uncertain(uncertainty, np.zeros(100, np.int64)).tolist() == (uncertainty == 3).tolist()
