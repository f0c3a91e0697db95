"""Tests of prompt tuning, against a mock provider whose verdicts depend on the guidance."""

import os
import re

import pytest

from reviewer.config.parser import read_rubric
from reviewer.features.project.project import open_project
from tests.support.builders import insert_labels
from tests.support.mock_server import MockResponse
from tests.support.tuning import (
    EXPECTED_GUIDANCE,
    get_judge_reports,
    make_defective_project,
    run_tune,
    simulate_guided_judge,
)


def test_prompt_tuning_improves_kappa_and_sends_test_split_last(cli, tmp_path, server):
    traces = make_defective_project(tmp_path, server.format_judge_table(), trace_count=60)
    test_count, original_rubric = (
        sum("MARKER" in trace.output for trace in traces),
        (tmp_path / "rubric.toml").read_text(),
    )
    cost_estimate = cli("tune", "claude", "--dry-run", "--json").json
    assert not server.requests and "MARKER" not in str(cost_estimate)

    result = run_tune(cli, "claude")
    assert (result["outcome"], result["after"]["value"], result["change"]) == (
        "better",
        1,
        {"guidance": EXPECTED_GUIDANCE},
    )
    assert {cluster["name"] for cluster in result["themes"]} == {"invented", "rude"}
    assert result["cost_after"] > 0 and result["probes"]["worse"] is None
    marker_flags = ["MARKER" in str(request.body) for request in server.requests]
    assert marker_flags == [False] * (len(marker_flags) - 2 * test_count) + [True] * 2 * test_count
    assert not any("MARKER" in request.system_prompt for request in server.requests)
    assert len(marker_flags) <= cost_estimate["calls"]
    assert (tmp_path / "rubric.toml").read_text() == original_rubric
    assert get_judge_reports(cli)["claude"]["scored"] == len(traces)

    cli("tune", "claude")
    cli("tune", "claude", "--accept")
    assert len(server.requests) == len(marker_flags)
    assert (
        read_rubric(tmp_path / "rubric.toml").judges["claude"].criteria["correct"].guidance
        == EXPECTED_GUIDANCE
    )
    assert re.findall("#.*", (tmp_path / "rubric.toml").read_text()) == re.findall("#.*", original_rubric)
    tuned_report = get_judge_reports(cli)["claude"]
    assert (
        tuned_report["scored_on"],
        tuned_report["scored"],
        tuned_report["kappa"]["value"],
        tuned_report["looks_at_test"],
    ) == (
        "test",
        test_count,
        1,
        1,
    )


def test_history_lists_evidence_and_versions_can_be_restored(cli, tmp_path, server):
    make_defective_project(tmp_path, server.format_judge_table(), trace_count=60)
    path = tmp_path / "rubric.toml"
    cli("tune", "claude", "--accept")
    original_version, tuned_version = cli("tune", "claude", "--history", "--json").json["versions"]
    assert (
        original_version["in_use"],
        tuned_version["in_use"],
        tuned_version["evidence"]["correct"]["outcome"],
    ) == (
        False,
        True,
        "better",
    )
    path.write_text(path.read_text().replace("rude", "very rude"))
    cli("tune", "claude", "--restore", "1")
    assert get_judge_reports(cli)["claude"]["scored"] == 60 and "# The threshold." in path.read_text()
    history = cli("tune", "claude", "--history")
    assert "as written by hand" in history.out
    assert "Entry 3" in history.out and "reviewer versions claude" in history.err
    cli("tune", "claude", "--restore", "3")
    assert "very rude" in path.read_text()


def test_few_shot_examples_replace_refused_guidance_and_are_never_scored(cli, tmp_path, server):
    def simulate_few_shot_judge(request):
        if "guidance" in request.schema["properties"]:
            return MockResponse("No.", stop_reason="refusal")
        example_defects = [defect for defect in ("invented", "rude") if defect in request.system_prompt]
        return (
            "fail"
            if any(defect in request.get_transcript_part("ANSWER") for defect in example_defects)
            else simulate_guided_judge(request)
        )

    server.responder = simulate_few_shot_judge
    make_defective_project(tmp_path, server.format_judge_table(), trace_count=60)
    result = run_tune(cli, "claude", "--accept")
    assert result["outcome"] == "better" and "refused" in result["notes"][0]
    examples = read_rubric(tmp_path / "rubric.toml").judges["claude"].criteria["correct"].examples
    assert {example.reason for example in examples} == {"It is invented", "It is rude"}
    few_shot_requests = [request for request in server.requests if "<example-" in request.system_prompt]
    assert few_shot_requests and not any(
        request.get_transcript_part("ANSWER") in request.system_prompt for request in few_shot_requests
    )


def test_budget_is_enforced_and_accept_reuses_last_result(cli, tmp_path, server):
    make_defective_project(tmp_path, server.format_judge_table(), trace_count=80)
    assert "--budget" in cli("tune", "claude", "--budget", "20", code=2).err
    assert "--max-cost" in cli("tune", "claude", "--max-cost", "0.000001", code=2).err
    result = run_tune(cli, "claude", "--budget", "70")
    call_count = len(server.requests)
    assert sum("MARKER" not in request.user_prompt for request in server.requests) <= 70
    with open_project(tmp_path) as project:
        insert_labels(project, "ben", ["pass"])
    accepted_result = cli("tune", "claude", "--accept", "--json").json
    assert accepted_result["criteria"]["correct"] == result and len(server.requests) == call_count
    assert accepted_result["accepted"] and "has changed since" in accepted_result["note"]


def test_live_probe_regression_is_reported(cli, tmp_path, server):
    def simulate_order_bias_after_tuning(request):
        is_biased = (
            "Guidance" in request.system_prompt
            and "verdict" in request.schema["properties"]
            and request.allowed_values[0] == "pass"
        )
        return "pass" if is_biased else simulate_guided_judge(request)

    server.responder = simulate_order_bias_after_tuning
    make_defective_project(
        tmp_path, server.format_judge_table(extra_toml="[probes]\ntraces = 12"), trace_count=30
    )
    assert run_tune(cli, "claude", "--probe")["probes"]["worse"] == ["scale_order"]


@pytest.mark.opt_in
def test_prompt_tuning_completes_against_real_model(cli, tmp_path):
    url = os.environ.get("REVIEWER_LOCAL_MODEL") or pytest.skip("REVIEWER_LOCAL_MODEL is not set")
    table = f'\n[judges.local]\nprovider = "openai"\nmodel = "smol"\nbase_url = "{url}/v1"\n'
    make_defective_project(tmp_path, table + "max_tokens = 300\nconcurrency = 1\n", trace_count=26)
    print(cli("tune", "local", "--budget", "42").out)
    result = run_tune(cli, "local", "--accept")
    assert len(result["tried"]) > 1 and result["before"]["value"] is not None
