"""Tests of exports in which one trace's spans and scores are spread over several files."""

from tests.formats.test_spans import CALLING, HELLO, USER, make_observation
from tests.support.import_driver import make_trace_row, to_jsonl


def make_langfuse_score(score_id, span_id, value):
    identity = {
        "id": score_id,
        "traceId": "t",
        "observationId": span_id,
        "timestamp": f"2026-01-01T00:00:0{score_id}Z",
    }
    return identity | {"name": "correct", "dataType": "BOOLEAN", "value": value, "source": "EVAL"}


def test_files_of_one_export_are_merged_and_other_files_are_not(empty_project):
    empty_project.write_file(
        "export/a scores.jsonl",
        to_jsonl(make_langfuse_score("1", "o1", 1), make_langfuse_score("2", "o3", 0)),
    )
    empty_project.write_file(
        "export/b.jsonl", to_jsonl(make_observation(3, "GENERATION", [USER, CALLING], HELLO))
    )
    empty_project.write_file("export/c.jsonl", to_jsonl(make_trace_row("plain")))
    empty_project.write_file(
        "export/d.jsonl",
        to_jsonl(make_observation(2, "TOOL", {}, "7"), make_observation(1, "GENERATION", [USER], CALLING)),
    )
    output = empty_project.cli("import", "export").out
    assert "and 2 more files (Langfuse): 1 trace" in output and "The last answer is used" in output
    merged, plain = empty_project.export_traces()
    assert [message["role"] for message in merged["messages"]] == ["user", "assistant", "tool", "assistant"]
    assert plain["id"] == "plain"
    assert empty_project.export_value_tuples("verdicts") == [("t", "correct", "correct", "fail")]


def test_invalid_row_in_merged_file_is_located_and_stores_nothing(empty_project):
    empty_project.write_file("a.jsonl", to_jsonl(make_observation(1, "GENERATION", [USER], HELLO)))
    empty_project.write_file("b.jsonl", to_jsonl(make_observation(2, "TOOL", {}, "7")) + "{oops\n")
    assert "b.jsonl line 2" in empty_project.cli("import", "a.jsonl", "b.jsonl", code=2).err
    assert empty_project.export_traces() == []
