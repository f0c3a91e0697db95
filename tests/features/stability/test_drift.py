"""Drift baselines, drift checks and version comparisons, through the `drift` command."""

import json
from pathlib import Path

import pytest

from reviewer.core.errors import ReviewerError
from reviewer.features.project.judge_versions import get_judge_versions
from reviewer.features.project.project import open_project
from reviewer.features.stability.evidence import (
    dump_stability_state,
    get_drift_evidence,
    restore_stability_state,
)
from tests.support.builders import RUBRIC, insert_labels, insert_verdicts, make_project
from tests.support.mock_server import MockProviderServer
from tests.support.probe_judges import (
    UNBIASED_PASS_EXPRESSION,
    count_judge_calls,
    make_order_traces,
    make_probe_project,
    write_python_judge,
)

TRACE_NUMBER_EXPRESSION = "int(trace.id[1:])"


def make_labelled_project(pass_expression=UNBIASED_PASS_EXPRESSION, count=60):
    with make_probe_project(pass_expression, make_order_traces(count)) as project:
        insert_labels(project, "ana", ["pass", "fail"] * count)


def run_drift(cli, *arguments, code=0, judge="mine"):
    return cli("drift", judge, "--json", *arguments, code=code).json["criteria"]["correct"]


def list_alarm_names(result):
    return [test["name"] for test in result["tests"] if test["alarm"]]


def get_evidence_outcome():
    with open_project() as project:
        return get_drift_evidence(project, get_judge_versions(project, "mine")["correct"]).outcome


def test_baseline_is_recorded_only_by_accept_and_checks_bypass_cache(cli):
    make_labelled_project()
    for _ in range(2):
        assert run_drift(cli, code=3)["status"] == "inconclusive"
    assert (count_judge_calls(), get_evidence_outcome()) == (0, "missing")
    assert cli("drift", "mine", "--accept", "--dry-run", "--json").json["calls"] == 180
    assert run_drift(cli, "--accept")["status"] == "baseline"
    assert (count_judge_calls(), get_evidence_outcome()) == (180, "passed")
    for expected_call_count in (240, 300):
        result = run_drift(cli)
        assert (result["status"], result["flips"], count_judge_calls()) == ("stable", 0, expected_call_count)


def test_edited_judge_is_stale_and_compared_with_old_baseline_until_accepted(cli):
    make_labelled_project()
    cli("drift", "mine", "--accept")
    write_python_judge(f"({UNBIASED_PASS_EXPRESSION}) != ({TRACE_NUMBER_EXPRESSION} < 10)")
    assert get_evidence_outcome() == "stale"
    for _ in range(2):
        result = run_drift(cli, code=1)
        assert (result["status"], result["flips"], result["worse"], result["runs"]) == ("drifted", 10, 10, 2)
    assert result["changes"] == ["The judge changed in its source code."]
    assert (list_alarm_names(result), get_evidence_outcome()) == (["agreement", "flips"], "failed")
    cli("drift", "mine", "--accept")
    assert run_drift(cli)["status"] == "stable"


def test_stricter_judge_with_equal_agreement_is_detected(cli):
    make_labelled_project(f"{UNBIASED_PASS_EXPRESSION} or {TRACE_NUMBER_EXPRESSION} < 12")
    cli("drift", "mine", "--accept")
    write_python_judge(f"{UNBIASED_PASS_EXPRESSION} and {TRACE_NUMBER_EXPRESSION} >= 12")
    result = run_drift(cli, code=1)
    assert (result["worse"], result["better"], list_alarm_names(result)) == (6, 6, ["shares", "flips"])


def test_model_change_behind_alias_is_reported_without_flips(cli):
    with MockProviderServer() as server:
        make_project(Path(), RUBRIC + server.format_judge_table("mine"), 20).db.close()
        cli("drift", "mine", "--accept")
        server.model_override = "claude-next"
        result = run_drift(cli)
    assert result["status"] == "stable"
    assert result["changes"] == ["The responding model changed from claude-haiku-5-5 to claude-next."]


def test_broken_judge_gets_no_baseline_and_too_few_anchors_are_inconclusive(cli):
    make_labelled_project("1 / 0", count=8)
    assert "no baseline" in cli("drift", "mine", "--accept", code=2).err
    write_python_judge(UNBIASED_PASS_EXPRESSION)
    cli("drift", "mine", "--accept")
    assert run_drift(cli, code=3)["status"] == "inconclusive"


def test_judge_versions_are_compared_from_stored_verdicts(cli):
    make_labelled_project()
    cli("judge", "mine")
    write_python_judge("False")
    assert "reviewer judge mine" in cli("drift", "mine", "--against", "mine@1", code=2).err
    cli("judge", "mine")
    initial_call_count = count_judge_calls()
    assert run_drift(cli, "--against", "mine@1", code=1)["flips"] == 30
    same_version_result = run_drift(cli, "--against", "mine@2")
    assert {test["p"] for test in same_version_result["tests"]} == {1}
    assert "mine@1, mine@2" in cli("drift", "mine", "--against", "mine@3", code=2).err
    assert (count_judge_calls(), get_evidence_outcome()) == (initial_call_count, "missing")


def test_imported_judge_is_checked_only_on_verdicts_newer_than_baseline(cli):
    with make_project(Path(), traces=40) as project:
        insert_verdicts(project, "far", ["pass"] * 40)
        run_drift(cli, "--accept", judge="far")
        assert run_drift(cli, judge="far", code=3)["status"] == "inconclusive"
        insert_verdicts(project, "far", ["pass", "fail"] * 20)
    assert run_drift(cli, judge="far", code=1)["flips"] == 20


def test_imported_judge_drift_check_is_stale_after_verdicts_change(cli):
    def get_imported_outcome():
        return get_drift_evidence(project, get_judge_versions(project, "far")["correct"]).outcome

    with make_project(Path(), traces=40) as project:
        insert_verdicts(project, "far", ["pass"] * 40)
        run_drift(cli, "--accept", judge="far")
        assert get_imported_outcome() == "passed"
        insert_verdicts(project, "far", ["fail"])
        assert get_imported_outcome() == "stale"
        run_drift(cli, judge="far")
        assert get_imported_outcome() == "passed"


def test_stability_state_round_trips_through_json(cli, tmp_path):
    make_labelled_project(count=40)
    for command in (("perturb", "mine"), ("drift", "mine", "--accept"), ("drift", "mine")):
        cli(*command)
    with (
        open_project() as project,
        make_project(tmp_path / "copy", traces=make_order_traces(40)) as project_copy,
    ):
        state = json.loads(json.dumps(dump_stability_state(project)))
        assert [record["kind"] for record in state["records"]] == ["probes", "baseline", "drift", "drift"]
        restore_stability_state(project_copy, state)
        assert dump_stability_state(project_copy) == state
        state["records"][1]["body"]["anchors"][0]["verdicts"] = []
        with pytest.raises(ReviewerError, match="malformed"):
            restore_stability_state(project_copy, state)


def test_against_reports_improvement_as_better_and_regression_as_drift(cli):
    with make_project(Path(), traces=100) as project:
        insert_labels(project, "ana", ["pass", "fail"] * 50)
        insert_verdicts(project, "old", ["pass"] * 64 + ["pass", "fail"] * 18)
        insert_verdicts(project, "new", ["pass", "fail"] * 50)
    improvement = cli("drift", "new", "--against", "old", "--json").json["criteria"]["correct"]
    assert (improvement["status"], improvement["worse"], improvement["better"]) == ("better", 0, 32)
    cli("drift", "old", "--against", "new", code=1)
