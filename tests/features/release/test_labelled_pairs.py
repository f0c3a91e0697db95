"""Tests of `compare` with labelled pairs, and of `sample --compare`."""

import shlex

import pytest
from msgspec.structs import replace

from reviewer.core.verdict import Verdict
from reviewer.features.labelling.queues import open_labelling_session
from reviewer.features.project.project import open_project
from reviewer.store.import_batches import open_import_batch
from reviewer.store.traces import add_traces
from tests.support.builders import RUBRIC, insert_labels, insert_verdicts, make_project
from tests.support.labelling import label_remaining_items
from tests.support.release_projects import get_gold_values, make_attempt_traces
from tests.tui.driver import open_dashboard

TASK_COUNT = 300
EQUAL_OUTCOMES = "p p p f " * (TASK_COUNT // 4)
WORSE_OUTCOMES = "p p p f f p p f " * (TASK_COUNT // 8) + "p p p f"  # 12 points lower


def make_blind_judge_project(directory, candidate_outcomes):
    """Create a project whose judge gives both systems the baseline's gold, and return the traces."""
    baseline = make_attempt_traces("old", EQUAL_OUTCOMES)
    traces = baseline + make_attempt_traces("new", candidate_outcomes)
    with make_project(directory, RUBRIC, traces) as project:
        insert_verdicts(project, "model", get_gold_values(baseline) * 2)
    return traces


def label_traces(directory, traces, trace_ids, **fields):
    values = [
        value if trace.id in trace_ids else None
        for trace, value in zip(traces, get_gold_values(traces), strict=True)
    ]
    with open_project(directory) as project:
        insert_labels(project, "ana", values, **fields)


def list_pair_ids(task_count):
    return {f"{system}-{index}-0" for system in ("old", "new") for index in range(task_count)}


def draw_pairs(cli, pair_count, *options):
    return cli("sample", pair_count, "--compare", "old", "new", "--raters", "ana", "--json", *options).json


def run_compare(cli, exit_code, *options):
    return cli("compare", "old", "new", "--json", *options, code=exit_code).json["criteria"]["correct"]


@pytest.mark.parametrize(
    ("outcomes", "exit_code"), [(EQUAL_OUTCOMES, 0), (WORSE_OUTCOMES, 1)], ids=["equal", "worse"]
)
def test_suggested_sample_decides_release(cli, tmp_path, outcomes, exit_code):
    traces = make_blind_judge_project(tmp_path, outcomes)
    command = cli("compare", "old", "new", "--json", code=3).json["command"]
    assert command == "reviewer sample 100 --compare old new --raters ana,ben"
    trace_ids = cli(*shlex.split(command)[1:], "--json").json["traces"]
    assert {trace_id.replace("old", "new") for trace_id in trace_ids} < set(trace_ids) and len(
        trace_ids
    ) == 200
    assert "label --as ana" in cli("compare", "old", "new", code=3).err
    label_traces(tmp_path, traces, trace_ids)
    result = run_compare(cli, exit_code)
    assert (result["labelled"]["pairs"], result["difference"]["value"]) == (100, 0)


def test_trusted_judge_passes_without_pairs_only_if_assumed_calibrated(cli, tmp_path):
    traces = make_blind_judge_project(tmp_path, EQUAL_OUTCOMES)
    assert "advisory" in run_compare(cli, 3, "--assume-calibrated")["judge"]["text"]
    label_traces(tmp_path, traces, {trace.id for trace in traces[:TASK_COUNT]})
    assert run_compare(cli, 3)["labelled"]["more_pairs"] == 100
    assert "assumed" in cli("compare", "old", "new", "--assume-calibrated").out
    run_compare(cli, 3, "--assume-calibrated", "--margin", 0.001)


def test_labels_block_despite_assumed_calibration(cli, tmp_path):
    traces = make_blind_judge_project(
        tmp_path, "p p p f " * 3 + "f p p f" + " p p p f" * 60 + " f p p f" * 11
    )
    label_traces(tmp_path, traces, list_pair_ids(TASK_COUNT))
    result = run_compare(cli, 1, "--assume-calibrated")
    assert result["judge"]["assumed_calibrated"] and "drop of 4 points" in result["reasons"][0]
    assert len(result["reasons"]) == 1  # the judge's sensitivity does not apply to a drop that it cannot see


@pytest.mark.parametrize(
    ("fields", "equal_code", "worse_code"),
    [({}, 0, 1), ({"selection": None}, 3, 1), ({"blind": False}, 3, 1), ({"selection": "targeted"}, 3, 3)],
    ids=["random", "unknown", "not blind", "targeted"],
)
def test_only_random_blind_labels_pass(cli, tmp_path, monkeypatch, fields, equal_code, worse_code):
    for outcomes, exit_code in ((EQUAL_OUTCOMES, equal_code), (WORSE_OUTCOMES, worse_code)):
        directory = tmp_path / str(len(set(outcomes.split()[::4])))
        label_traces(directory, make_blind_judge_project(directory, outcomes), list_pair_ids(120), **fields)
        monkeypatch.chdir(directory)
        run_compare(cli, exit_code)


def test_leaving_failures_unlabelled_does_not_pass(cli, tmp_path):
    traces = make_blind_judge_project(tmp_path, WORSE_OUTCOMES)
    regressed_ids = {f"new-{index}-0" for index in range(4, TASK_COUNT, 8)}
    label_traces(tmp_path, traces, set(draw_pairs(cli, 100)["traces"]) - regressed_ids)
    labelled = run_compare(cli, 3)["labelled"]
    assert labelled["difference"]["value"] == 0 and labelled["waiting"] == 100 - labelled["pairs"] > 0


def test_top_up_adds_to_imported_pairs_and_margin_applies(cli, tmp_path):
    traces = make_blind_judge_project(tmp_path, EQUAL_OUTCOMES)
    label_traces(tmp_path, traces, list_pair_ids(20))
    more_pairs = run_compare(cli, 3)["labelled"]["more_pairs"]
    run_compare(cli, 0, "--margin", 0.2)
    trace_ids = set(draw_pairs(cli, more_pairs)["traces"])
    assert trace_ids.isdisjoint(list_pair_ids(20))
    label_traces(tmp_path, traces, trace_ids)
    assert run_compare(cli, 0)["labelled"]["pairs"] == 20 + more_pairs
    run_compare(cli, 3, "--margin", 0.02)


def test_pairs_do_not_represent_tasks_added_later(cli, tmp_path):
    traces = make_blind_judge_project(tmp_path, EQUAL_OUTCOMES)
    label_traces(tmp_path, traces, draw_pairs(cli, 60)["traces"])
    run_compare(cli, 0)
    later_traces = [
        trace
        for system in ("old", "new")
        for trace in make_attempt_traces(system, "- " * TASK_COUNT + "p " * 100)
    ]
    with open_project(tmp_path) as project:
        with open_import_batch(project.db, "test") as batch_id:
            add_traces(project.db, later_traces, batch_id)
        insert_verdicts(project, "model", [None] * len(traces) + ["pass"] * 200)
    assert "100 newer tasks" in run_compare(cli, 3)["reasons"][0]


def test_labelled_regression_of_critical_task_blocks(cli, tmp_path):
    baseline = make_attempt_traces("old", "p " * 100)
    traces = baseline + make_attempt_traces("new", "f " + "p " * 99)
    traces[0] = replace(traces[0], metadata=traces[0].metadata | {"critical": True})
    with make_project(tmp_path, RUBRIC, traces) as project:
        insert_verdicts(project, "model", ["pass"] * 200)
        insert_labels(project, "ana", get_gold_values(traces))
    assert "task0" in run_compare(cli, 1)["reasons"][0]


@pytest.mark.parametrize(("is_escalated", "exit_code"), [(True, 0), (False, 3)])
def test_escalated_verdict_is_not_a_judge_error(cli, tmp_path, is_escalated, exit_code):
    traces = make_attempt_traces("old", "p " * 40) + make_attempt_traces("new", "p " * 40)
    with make_project(tmp_path, RUBRIC, traces) as project:
        insert_verdicts(
            project, "model", [Verdict(None, error="none", escalated=is_escalated)] + ["pass"] * 79
        )
        insert_labels(project, "ana", get_gold_values(traces))
    run_compare(cli, exit_code)


def test_draw_takes_one_epoch_per_system_and_survives_a_gold_set(cli, tmp_path, monkeypatch):
    traces = make_attempt_traces("old", "ppp " * 60) + make_attempt_traces("new", "pp " * 60)
    with make_project(tmp_path, RUBRIC, traces) as project:
        insert_verdicts(project, "model", ["pass"] * len(traces))
    assert draw_pairs(cli, 40, "--dry-run")["traces"] == []
    trace_ids = draw_pairs(cli, 40)["traces"]
    assert len({trace_id.rpartition("-")[0] for trace_id in trace_ids}) == len(trace_ids) == 80
    label_traces(tmp_path, traces, trace_ids)
    expected = run_compare(cli, 0)["labelled"]
    cli("export", "gold", "-o", "gold")
    (tmp_path / "clone").mkdir()
    monkeypatch.chdir(tmp_path / "clone")
    cli("init", "--from", tmp_path / "gold")
    assert run_compare(cli, 0)["labelled"] == expected


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("old", "old"), "twice"),
        (("old", "newer"), "old, new"),
        (("old", "new", "--favour-signals"), "Omit --favour-signals"),
    ],
)
def test_invalid_pair_sample_is_rejected(cli, tmp_path, arguments, message):
    make_blind_judge_project(tmp_path, EQUAL_OUTCOMES)
    assert message in cli("sample", 10, "--raters", "ana", "--compare", *arguments, code=2).err


async def test_compare_screen_draws_pairs(tmp_path):
    make_blind_judge_project(tmp_path, EQUAL_OUTCOMES)
    async with open_dashboard(tmp_path) as driver:
        await driver.press("c", until="label 100 random pairs")
        await driver.press("m", until="a drop of 5 points")
        await driver.press("m", until="a drop of 15 points")
        await driver.press("s", until="Draw pairs to label")
        await driver.press("tab a n a enter", until="no blind label in 50 drawn pairs")


def test_undeclared_pairs_suggest_declaring_the_selection(cli, tmp_path):
    traces = make_blind_judge_project(tmp_path, EQUAL_OUTCOMES)
    label_traces(tmp_path, traces, list_pair_ids(120), selection=None)
    assert "Next: `reviewer import --selection random`" in cli("compare", "old", "new", code=3).err
    rate = cli("scorecard", "--json").json["criteria"]["correct"]["corrected_success_rate"]
    assert rate["value"] is None and "random and blind" in rate["reason"]
    cli("import", "--selection", "random")
    run_compare(cli, 0)


@pytest.mark.parametrize(
    ("outcomes", "exit_code"), [(EQUAL_OUTCOMES, 0), (WORSE_OUTCOMES, 1)], ids=["equal", "worse"]
)
def test_labels_on_different_tasks_block_despite_assumed_calibration(cli, tmp_path, outcomes, exit_code):
    traces = make_blind_judge_project(tmp_path, outcomes)
    trace_ids = {f"{'new' if index < 80 else 'old'}-{index}-0" for index in range(TASK_COUNT)}
    label_traces(tmp_path, traces, trace_ids)
    result = run_compare(cli, exit_code, "--assume-calibrated")
    assert result["judge"]["assumed_calibrated"] and result["labelled"]["pairs"] == 0
    assert result["labelled"]["unpaired_difference"]["value"] == pytest.approx(-0.125 * exit_code)


def test_skipped_pair_does_not_prevent_a_further_draw(cli, tmp_path):
    make_blind_judge_project(tmp_path, EQUAL_OUTCOMES)
    draw_pairs(cli, 6)
    with open_project(tmp_path) as project:
        session = open_labelling_session(project, "ana")
        session.skip("unreadable", 1.0)
        session.advance()
        label_remaining_items(session, lambda item: "pass")
    result = cli("compare", "old", "new", "--json", code=3).json
    assert result["criteria"]["correct"]["labelled"]["waiting"] == 1
    assert result["command"].startswith("reviewer sample")


def test_scorecard_does_not_correct_attempts_added_after_the_sample(cli, tmp_path):
    traces = make_blind_judge_project(tmp_path, EQUAL_OUTCOMES)
    label_traces(tmp_path, traces, draw_pairs(cli, 60)["traces"])
    assert cli("scorecard", "--json").json["criteria"]["correct"]["corrected_success_rate"]["value"] > 0.6
    with open_project(tmp_path) as project:
        with open_import_batch(project.db, "test") as batch_id:
            add_traces(project.db, make_attempt_traces("new", "- " * TASK_COUNT + "f " * 100), batch_id)
        insert_verdicts(project, "model", [None] * len(traces) + ["pass"] * 100)
    rate = cli("scorecard", "--json").json["criteria"]["correct"]["corrected_success_rate"]
    assert rate["value"] is None and "100 attempts" in rate["reason"]
