"""Tests of the release status that `reviewer compare` decides."""

import pytest
from msgspec.structs import replace

from tests.support.builders import RUBRIC, insert_labels, insert_verdicts, make_project
from tests.support.release_projects import (
    RULES_RUBRIC,
    get_gold_values,
    make_attempt_traces,
    make_two_system_project,
)


def run_compare(cli, exit_code, *options, judge="checks"):
    comparison = cli("compare", "old", "new", "--judge", judge, "--json", *options, code=exit_code).json
    return comparison["criteria"]["correct"]


def add_task_metadata(traces, task_id, **metadata):
    return [
        replace(trace, metadata=trace.metadata | metadata) if trace.metadata["task"] == task_id else trace
        for trace in traces
    ]


def test_single_regression_blocks_cheaper_better_system_without_labels(cli, tmp_path):
    make_two_system_project(tmp_path, "p f f f", "f p p p")
    result = run_compare(cli, 1)
    assert (result["regressed"], result["difference"]["value"]) == (["task0"], 0.5)
    output = cli("compare", "old", "new", code=1).out
    assert all(fragment in output for fragment in ("task0", "Question 0", "-50%"))


def test_identical_runs_pass(cli, tmp_path):
    make_two_system_project(tmp_path, "p f p", "p f p")
    result = run_compare(cli, 0)
    assert (result["regressed"], result["p_value"]) == ([], 1)


@pytest.mark.parametrize(("before", "after"), [("p p p", "p - p"), ("p - p", "p f p")])
def test_task_missing_from_one_system_is_inconclusive(cli, tmp_path, before, after):
    make_two_system_project(tmp_path, before, after)
    assert "task1" in run_compare(cli, 3)["reasons"][0]


def test_regression_blocks_despite_missing_task(cli, tmp_path):
    make_two_system_project(tmp_path, "p p", "f -")
    assert run_compare(cli, 1)["regressed"] == ["task0"]


def test_failed_verdict_is_inconclusive(cli, tmp_path):
    rubric = RUBRIC + '[judges.checks]\nprovider = "rules"\nfrom_trace = { required_text = "metadata.say" }\n'
    traces = make_attempt_traces("old", "p p", say="right") + add_task_metadata(
        make_attempt_traces("new", "p p", say="right"), "task1", say=None
    )
    make_project(tmp_path, rubric, traces).db.close()
    result = run_compare(cli, 3)
    assert (result["unscored"], result["regressed"]) == (["task1"], [])


def test_crash_fails_regardless_of_verdict(cli, tmp_path):
    make_project(
        tmp_path,
        RULES_RUBRIC,
        make_attempt_traces("old", "p") + make_attempt_traces("new", "p", crash="boom"),
    ).db.close()
    assert run_compare(cli, 1)["regressions"][0]["reason"] == "boom"


def test_small_noisy_drop_passes_and_reports_detectable_drop(cli, tmp_path):
    make_two_system_project(tmp_path, "pp pf " + "pp " * 20, "ff pp " + "pp " * 20)
    result = run_compare(cli, 0)
    assert result["regressed"] == ["task0"] and 0.2 < result["smallest_detectable_drop"] < 0.5


def test_significant_noisy_drop_blocks(cli, tmp_path):
    make_two_system_project(tmp_path, "pp " * 20, "pf " * 10 + "ff " * 5 + "pp " * 5)
    assert run_compare(cli, 1)["p_value"] < 0.01


@pytest.mark.parametrize(("critical", "code"), [(True, 1), ("yes", 1), ("FALSE", 0)])
def test_critical_task_regression_blocks_despite_noise(cli, tmp_path, critical, code):
    traces = make_attempt_traces("old", "pp " * 20) + make_attempt_traces("new", "pf " + "pp " * 19)
    make_project(tmp_path, RULES_RUBRIC, add_task_metadata(traces, "task0", critical=critical)).db.close()
    assert run_compare(cli, code)["regressed"] == ["task0"]


def test_noisy_comparison_with_too_few_tasks_is_inconclusive(cli, tmp_path):
    make_two_system_project(tmp_path, "p p p", "f f f")
    assert run_compare(cli, 3, "--noisy")["smallest_detectable_drop"] is None


def test_unvalidated_judge_is_advisory(cli, tmp_path):
    traces = make_attempt_traces("old", "p " * 20) + make_attempt_traces("new", "f " * 20)
    with make_project(tmp_path, RUBRIC, traces) as project:
        insert_verdicts(project, "model", get_gold_values(traces))
    result = run_compare(cli, 3, judge="model")
    assert "at least 29 tasks" in result["reasons"][0] and len(result["regressed"]) == 20
    assert result["judge"]["kind"] == "advisory"
    assert "Question 0" not in cli("compare", "old", "new", code=3).out


@pytest.mark.parametrize(("labelled_count", "code", "kind"), [(80, 3, "advisory"), (160, 1, "trusted")])
def test_trusted_judge_gates_only_systems_with_labels(cli, tmp_path, labelled_count, code, kind):
    traces = make_attempt_traces("old", "p f " * 40) + make_attempt_traces("new", "f f p f " * 20)
    with make_project(tmp_path, RUBRIC, traces) as project:
        insert_verdicts(project, "model", get_gold_values(traces))
        for rater in ("ana", "ben"):
            insert_labels(project, rater, get_gold_values(traces)[:labelled_count])
    assert cli("report", "--json").json["criteria"]["correct"]["judges"]["model"]["status"] == "trusted"
    assert run_compare(cli, code, judge="model")["judge"]["kind"] == kind


def test_untrusted_rules_judge_cannot_pass_release(cli, tmp_path):
    traces = make_attempt_traces("old", "p f " * 20) + make_attempt_traces("new", "p f " * 20)
    with make_project(tmp_path, RULES_RUBRIC, traces) as project:
        insert_labels(project, "ana", get_gold_values(traces)[::-1])
    assert "untrusted" in run_compare(cli, 3)["reasons"][0]


def test_html_report_escapes_trace_content(cli, tmp_path):
    markup_traces = [replace(trace, output="<script>x</script>") for trace in make_attempt_traces("new", "f")]
    make_project(tmp_path, RULES_RUBRIC, make_attempt_traces("old", "p") + markup_traces).db.close()
    cli("compare", "old", "new", "--html", "gate.html", code=1)
    assert "&lt;script&gt;x" in (tmp_path / "gate.html").read_text(encoding="utf-8")


def test_unknown_name_error_lists_known_names(cli, tmp_path):
    make_two_system_project(tmp_path, "p", "p")
    assert "old, new" in cli("compare", "old", "newer", code=2).err
    assert "checks" in cli("compare", "old", "new", "--judge", "other", code=2).err
