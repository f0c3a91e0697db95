"""Tests for LangSmith's version 2 runs, server tools in OpenTelemetry, and API batches."""

import pytest

from reviewer.formats.messages.parser import parse_messages
from tests.support.import_driver import to_jsonl


def make_run(run_id, run_type, parent_ids, question, answer):
    return {
        "id": run_id,
        "run_type": run_type,
        "parent_run_ids": parent_ids,
        "thread_id": "thread",
        "start_time": f"2027-01-05T10:00:0{len(parent_ids)}Z",
        "inputs": {"input": question},
        "outputs": {"output": answer},
    }


@pytest.mark.parametrize("is_page", [True, False])
def test_langsmith_v2_answer_is_the_root_output(read, is_page):
    runs = [
        make_run("inner", "LLM", ["root", "tool"], "Inner prompt", "Inner reply"),
        make_run("root", "CHAIN", [], "Refund?", "Within 30 days."),
        make_run("draft", "LLM", ["root"], "Refund?", "Draft"),
        make_run("tool", "TOOL", ["root"], "policy", "30 days"),
    ]
    trace = (read({"items": runs, "next_cursor": None}) if is_page else read(*runs)).trace
    assert (trace.id, trace.output, trace.metadata["conversation"]) == ("root", "Within 30 days.", "thread")
    assert "Inner" not in str(trace.messages)


def test_server_tool_parts_are_a_call_and_a_result():
    parts = [
        {"type": "server_tool_call", "id": "s", "name": "search", "server_tool_call": {"query": "oslo"}},
        {"type": "server_tool_call_response", "id": "s", "server_tool_call_response": {"result": "-3"}},
        {"type": "text", "content": "It is cold."},
    ]
    call, result, answer = parse_messages([{"role": "assistant", "parts": parts}])
    assert call.tool_calls[0].arguments == '{"query": "oslo"}'
    assert (result.role, result.content, answer.content) == ("tool", '{"result": "-3"}', "It is cold.")


def make_batch_request(custom_id, question):
    body = {"model": "gpt", "messages": [{"role": "user", "content": question}]}
    return {"custom_id": custom_id, "method": "POST", "url": "/v1/chat/completions", "body": body}


def make_batch_result(custom_id, answer):
    body = {"choices": [{"message": {"role": "assistant", "content": answer}}]}
    return {"id": "batch_req", "custom_id": custom_id, "response": {"body": body}, "error": None}


@pytest.mark.parametrize("step", [1, -1])
def test_batch_input_joins_its_output_and_error_files(empty_project, step):
    names = [
        empty_project.write_file(
            "in.jsonl", to_jsonl(*(make_batch_request(key, f"Q{key}") for key in "abc"))
        ),
        empty_project.write_file("out.jsonl", to_jsonl(*(make_batch_result(key, f"A{key}") for key in "ba"))),
        empty_project.write_file(
            "errors.jsonl", to_jsonl({"custom_id": "c", "response": None, "error": {"message": "Expired"}})
        ),
    ]
    empty_project.cli("import", *names[::step])
    assert {
        trace["id"]: (trace["messages"][0]["content"], trace["output"], trace["metadata"].get("error"))
        for trace in empty_project.export_traces()
    } == {"a": ("Qa", "Aa", None), "b": ("Qb", "Ab", None), "c": ("Qc", "", "Expired")}


def test_two_batches_with_one_custom_id_are_not_joined(read):
    result = read(make_batch_request("a", "Q1"), make_batch_request("a", "Q2"), make_batch_result("a", "A"))
    assert result.traces == []
    assert "one batch at a time" in result.invalid_rows[0].error.remedy
