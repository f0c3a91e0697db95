"""Groups of dependent traces, and their effect on the dev/test split."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from reviewer.features.gold.holdout import get_dataset_split, record_dev_access
from reviewer.features.gold.labels import load_gold_labels
from reviewer.features.gold.trace_index import load_trace_index, merge_linked_groups
from reviewer.features.project.project import open_project
from reviewer.features.report.builder import build_report
from reviewer.store.import_batches import open_import_batch
from reviewer.store.traces import add_traces
from tests.support.builders import RUBRIC, insert_labels, insert_verdicts, make_project, make_trace

GROUPED_RUBRIC = RUBRIC + '[trust]\ngroup_by = "customer"\n'
VALUES = ["fail"] * 50 + ["pass"] * 50


def make_traces(key, rows=range(100)):
    return [make_trace(row, metadata={key: row % 10}) for row in rows]


def get_splits(project):
    return {label.id: label.split for label in load_gold_labels(project, project.rubric.criteria["correct"])}


@pytest.mark.parametrize("key", ["customer", "conversation_id", "sessionId", "task", "task_id"])
def test_ten_groups_are_too_few_for_trust_and_each_has_one_split(tmp_path, key):
    with make_project(tmp_path, GROUPED_RUBRIC, make_traces(key)) as project:
        insert_labels(project, "ana", VALUES)
        insert_verdicts(project, "judge", VALUES)
        report, splits = build_report(project).criteria["correct"], get_splits(project)
    assert (report.basis.groups, report.basis.grouped_by) == (10, (key,))
    assert report.judges["judge"].status == "inconclusive"
    assert len({(trace_id[-1], split) for trace_id, split in splits.items()}) == 10


def test_traces_without_a_value_stay_independent(tmp_path):
    traces = [
        make_trace(row, metadata={"customer": value}) for row, value in enumerate([None, "", " ", 0, 0])
    ]
    with make_project(tmp_path, GROUPED_RUBRIC, traces) as project:
        assert len(set(load_trace_index(project).groups.tolist())) == 4


def test_stored_split_survives_regrouping_and_a_gold_set(cli, tmp_path, monkeypatch):
    with make_project(tmp_path, traces=make_traces("customer")) as project:
        insert_labels(project, "ana", VALUES)
        record_dev_access(project, "correct", "judge", "")
        expected_splits = get_splits(project)
    (tmp_path / "rubric.toml").write_text(GROUPED_RUBRIC, encoding="utf-8")
    cli("export", "gold", "-o", "gold")
    (tmp_path / "copy").mkdir()
    monkeypatch.chdir("copy")
    cli("init", "--from", "../gold")
    for directory in (tmp_path, tmp_path / "copy"):
        with open_project(directory) as project:
            assert get_splits(project) == expected_splits


def test_new_trace_of_a_group_with_a_dev_member_is_dev(tmp_path):
    with make_project(tmp_path, traces=make_traces("customer")) as project:
        insert_labels(project, "ana", VALUES)
        record_dev_access(project, "correct", "judge", "")
    (tmp_path / "rubric.toml").write_text(GROUPED_RUBRIC, encoding="utf-8")
    with open_project(tmp_path) as project:
        with open_import_batch(project.db, "later") as batch_id:
            add_traces(project.db, make_traces("customer", range(100, 120)), batch_id)
        summaries = load_trace_index(project).summaries
    assert {get_dataset_split(trace.group) for trace in summaries if trace.key > 100} == {"dev"}


@given(
    st.lists(st.tuples(st.integers(0, 14), st.integers(-1, 9), st.integers(-1, 9)), min_size=1, max_size=25)
)
def test_merged_groups_are_the_connected_components(rows):
    groups, *link_columns = np.array(rows).T
    adjacency = groups[:, None] == groups
    for column in link_columns:
        adjacency |= (column[:, None] == column) & (column >= 0)
    expected = connected_components(coo_array(adjacency))[1]
    merged = merge_linked_groups(groups, link_columns)
    assert ((merged[:, None] == merged) == (expected[:, None] == expected)).all()


@pytest.mark.parametrize(
    ("names", "expected_group_count"),
    [(["qa"], 100), (["qa", "summarization", "gsm8k"], 100), (["task-1", "task-2"], 2)],
)
def test_task_categories_form_no_groups(tmp_path, names, expected_group_count):
    traces = [make_trace(row, metadata={"task": names[row % len(names)]}) for row in range(100)]
    with make_project(tmp_path, traces=traces) as project:
        assert len(set(load_trace_index(project).groups.tolist())) == expected_group_count


def test_report_suggests_ungrouping_a_key_with_few_values(cli, tmp_path):
    with make_project(tmp_path, traces=make_traces("task")) as project:
        insert_labels(project, "ana", VALUES)
        insert_verdicts(project, "judge", VALUES)
    setting = 'ungrouped_keys = ["task"]'
    assert setting in " ".join(cli("report").out.split())
    (tmp_path / "rubric.toml").write_text(f"{RUBRIC}[trust]\n{setting}\n", encoding="utf-8")
    assert cli("report", "--json").json["criteria"]["correct"]["judges"]["judge"]["status"] == "trusted"


def test_misspelled_group_key_prevents_trust(tmp_path):
    with make_project(tmp_path, GROUPED_RUBRIC, make_traces("customer_id")) as project:
        insert_labels(project, "ana", VALUES)
        insert_verdicts(project, "judge", VALUES)
        judge = build_report(project).criteria["correct"].judges["judge"]
    assert (judge.status, judge.reasons[0].cause) == ("inconclusive", "unknown_group_key")
