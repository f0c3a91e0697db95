"""Tests of `reviewer scorecard`."""

import json
from itertools import combinations
from statistics import fmean

import pytest
from msgspec.structs import replace

from tests.support.builders import RUBRIC, insert_labels, make_project
from tests.support.release_projects import RULES_RUBRIC, make_attempt_traces


def test_scorecard_reports_rates_cost_latency_and_slices(cli, tmp_path):
    traces = [
        replace(
            trace, metadata=trace.metadata | {"latency": index + 1, "slice": "easy" if index < 2 else "hard"}
        )
        for index, trace in enumerate(make_attempt_traces("old", "pp pf ff", Cost="$0,01"))
    ]
    make_project(tmp_path, RULES_RUBRIC, traces).db.close()
    scorecard = cli("scorecard", "old", "--json").json
    score = scorecard["criteria"]["correct"]
    assert [score[name]["2"]["value"] for name in ("pass_at_k", "pass_all_k")] == pytest.approx(
        [2 / 3, 1 / 3]
    )
    assert (score["success_rate"]["value"], score["cost_per_success"]) == pytest.approx((0.5, 0.02))
    assert (scorecard["usage"]["latency_p50"], scorecard["usage"]["latency_p95"]) == (3.5, 5.75)
    assert {name: slice_rate["success_rate"]["value"] for name, slice_rate in score["slices"].items()} == {
        "easy": 1,
        "hard": 0.25,
    }
    assert "pass^k" in cli("scorecard").out


def test_next_step_suggests_comparison_with_previous_system(cli, tmp_path):
    make_project(
        tmp_path, RULES_RUBRIC, make_attempt_traces("old", "p f") + make_attempt_traces("new", "p p")
    ).db.close()
    assert "`reviewer compare old new --judge" in cli("scorecard").err
    assert "under a new --system name" in cli("scorecard", "old").err


def test_corrected_rate_uses_only_labels_of_same_system(cli, tmp_path):
    with make_project(
        tmp_path, RULES_RUBRIC, make_attempt_traces("old", "p " * 80) + make_attempt_traces("new", "p " * 80)
    ) as project:
        insert_labels(project, "ana", ["pass", "fail"] * 20)
    old_score, new_score = (
        cli("scorecard", name, "--json").json["criteria"]["correct"] for name in ("old", "new")
    )
    assert old_score["success_rate"]["value"] == 1
    assert old_score["corrected_success_rate"]["value"] == pytest.approx(0.5)
    assert new_score["corrected_success_rate"] is None


def test_pass_rates_on_tau_bench_match_enumeration(cli, tmp_path, shared):
    path = shared / "formats/tau_bench/gpt-4o-airline.json"
    rewards = {}
    for run in json.loads(path.read_text(encoding="utf-8")):
        rewards.setdefault(run["task_id"], []).append(run["reward"] == 1)
    (tmp_path / "rubric.toml").write_text(RUBRIC.replace("correct", "reward"), encoding="utf-8")
    cli("init")
    cli("import", path)
    score = cli("scorecard", "--json").json["criteria"]["reward"]
    for name, aggregate in (("pass_at_k", any), ("pass_all_k", all)):
        for k in range(1, 5):
            expected = fmean(fmean(map(aggregate, combinations(trials, k))) for trials in rewards.values())
            assert score[name][str(k)]["value"] == pytest.approx(expected)
