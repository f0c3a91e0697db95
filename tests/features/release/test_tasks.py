"""Tests of `reviewer export tasks` and the tasks file format."""

import json

import pytest

from reviewer.core.trace import Message, ToolCall
from reviewer.features.release.tasks import read_tasks
from tests.support.builders import insert_labels, make_project, make_trace

CONVERSATION = (
    Message("system", "Be brief."),
    Message("user", "Refund it."),
    Message("assistant", "Which order?"),
    Message("user", "A300"),
    Message("assistant", tool_calls=(ToolCall("refund_order"),)),
    Message("tool", "done"),
    Message("assistant", "Refunded."),
)


@pytest.fixture
def tasks_path(cli, tmp_path):
    """The tasks file exported from a project with two confirmed failures, a tie and a pass."""
    metadata = {
        "forbidden_tools": ["refund_order"],
        "intent": "refund",
        "cost": 3,
        "end_state": {"refunded": 9},
    }
    traces = [
        make_trace(0, reference={"total": 4}),
        make_trace(1, messages=CONVERSATION, reference="Escalate.", metadata=metadata),
        make_trace(2),
        make_trace(3),
    ]
    with make_project(tmp_path, traces=traces) as project:
        insert_labels(project, "ana", ["fail", "fail", "fail", "pass"])
        insert_labels(project, "ben", ["fail", "fail", "pass", "pass"])
    cli("export", "tasks", "--slice", "intent")
    return tmp_path / "tasks.jsonl"


def test_export_includes_only_confirmed_failures_and_omits_failed_run(tasks_path):
    simple_task, conversation_task = map(json.loads, tasks_path.read_text(encoding="utf-8").splitlines())
    assert (simple_task["id"], simple_task["input"], simple_task["target"]) == (
        "t0",
        "Question 0",
        '{"total": 4}',
    )
    assert [message["content"] for message in conversation_task["input"]] == [
        message.content for message in CONVERSATION[:4]
    ]
    expected = {
        "forbidden_tools": ["refund_order"],
        "slice": "refund",
        "source_trace": "t1",
        "max_steps": None,
    }
    assert conversation_task["metadata"].items() >= expected.items()
    assert not conversation_task["metadata"].keys() & {"cost", "end_state"}


def test_tasks_round_trip_with_same_hash(tasks_path):
    tasks = read_tasks(tasks_path)
    assert [task.reference for task in tasks] == [{"total": 4}, "Escalate."]
    assert all(task.hash == task.metadata["hash"] for task in tasks)


def test_second_export_preserves_edits_and_updates_hash(cli, tasks_path):
    original_hash = cli("export", "tasks", "--json").json["hash"]
    edited_text = (
        tasks_path.read_text(encoding="utf-8")
        .replace("Escalate.", "Ask a supervisor.")
        .replace('"id":"t0"', '"id":"sum"')
    )
    tasks_path.write_text(edited_text, encoding="utf-8")
    second_result = cli("export", "tasks", "--json").json
    assert second_result["added"] == [] and second_result["hash"] != original_hash
    assert tasks_path.read_text(encoding="utf-8") == edited_text


@pytest.mark.opt_in
def test_inspect_reads_tasks_file(tasks_path):
    samples = pytest.importorskip("inspect_ai.dataset").json_dataset(str(tasks_path))
    assert [(sample.id, sample.target) for sample in samples] == [("t0", '{"total": 4}'), ("t1", "Escalate.")]
    assert samples[1].input[-1].content == "A300"
