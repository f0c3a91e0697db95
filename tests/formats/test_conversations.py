"""Tests for the API log, ShareGPT, tau-bench and ATIF readers."""

import json

from tests.support.format_reader import ReadResult

USER = {"role": "user", "content": "Hi"}
RESPONSE = {"id": "r1", "model": "m", "choices": [{"message": {"role": "assistant", "content": "Hello"}}]}
GREETING_TUPLES = [("user", "Hi"), ("assistant", "Hello")]
SIMULATION = {"id": "s", "task_id": "t", "termination_reason": "user_stop", "reward_info": {"reward": 1.0}}
RESULTS = {"info": {"agent_info": {"llm": "m"}}, "tasks": []}


def test_request_and_response_form_one_trace_without_credentials(read):
    result = read(
        {"request": {"messages": [USER]}, "response": RESPONSE, "team": "a", "api_key": "k", "score": 1}
    )
    assert (result.trace.id, result.message_tuples, result.trace.metadata) == (
        "r1",
        GREETING_TUPLES,
        {"model": "m", "team": "a"},
    )


def test_batch_row_uses_custom_id(read):
    result = read(
        {"custom_id": "q7", "body": {"messages": [USER]}, "response": {"status_code": 200, "body": RESPONSE}}
    )
    assert (result.trace.id, result.message_tuples) == ("q7", GREETING_TUPLES)


def test_anthropic_system_prompt_and_cached_tokens_are_included(read):
    usage = {"input_tokens": 1, "cache_read_input_tokens": 20, "output_tokens": 3}
    response = {"role": "assistant", "content": [{"type": "text", "text": "Hello"}], "usage": usage}
    result = read(
        {
            "request": {"system": [{"type": "text", "text": "Be kind."}], "messages": [USER]},
            "response": response,
        }
    )
    assert result.message_tuples == [("system", "Be kind."), *GREETING_TUPLES]
    assert result.trace.metadata == {"input_tokens": 21, "output_tokens": 3}


def test_responses_api_input_may_be_plain_text(read):
    output = [{"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Hello"}]}]
    result = read(
        {"request": {"model": "m", "instructions": "Be kind.", "input": "Hi"}, "response": {"output": output}}
    )
    assert result.message_tuples == [("system", "Be kind."), *GREETING_TUPLES]


def test_failed_request_has_no_output(read):
    history = [USER, {"role": "assistant", "content": "Hello"}, USER]
    trace = read({"request": {"messages": history}, "response": {"error": {"message": "Busy"}}}).trace
    assert (trace.output, trace.metadata) == ("", {"error": "Busy"})


def test_response_without_request_emits_notice(read):
    assert "without their requests" in read(RESPONSE).notices


def test_table_with_system_column_is_detected_as_table(read):
    result = read({"messages": [USER], "output": "Hello", "system": "v2"})
    assert (result.format, result.trace.metadata) == ("table", {"system": "v2"})


def test_sharegpt_system_prompt_is_first_message(read):
    turns = [{"from": "human", "value": "Hi"}, {"from": "gpt", "value": "Hello"}]
    assert read({"conversations": turns, "system": "Be kind."}).message_tuples == [
        ("system", "Be kind."),
        *GREETING_TUPLES,
    ]


def test_preference_records_become_pairwise_traces(read):
    chosen, rejected = ({"role": "assistant", "content": text} for text in ("Hello", "Go"))
    result = read(
        {
            "conversations": [{"from": "human", "value": "Hi"}],
            "chosen": {"from": "gpt", "value": "Hello"},
            "rejected": "Go",
        },
        {"chosen": [USER, chosen], "rejected": [USER, rejected]},
        {"input": {"messages": [USER]}, "preferred_output": [chosen], "non_preferred_output": [rejected]},
    )
    assert [
        (trace.input, len(trace.messages), trace.output_a, trace.output_b) for trace in result.traces
    ] == [("Hi", 1, "Hello", "Go")] * 3


def test_tau_bench_omits_score_on_run_error_and_accepts_task_zero(read):
    run = {"task_id": 0, "trial": 0, "reward": 0.0, "info": {}, "traj": [USER]}
    result = read(run, run | {"trial": 1, "info": {"error": "Timeout"}, "traj": []}, name="agent-v2.jsonl")
    assert [
        (imported_trace.trace.id, len(imported_trace.scores)) for imported_trace in result.imported_traces
    ] == [("0/0", 1), ("0/1", 0)]
    assert result.traces[0].metadata == {"system": "agent-v2", "task": "0", "epoch": 0}


def test_tau2_user_tool_calls_are_not_attributed_to_agent(read):
    messages = [
        {"role": "user", "tool_calls": [{"id": "1", "name": "reboot", "arguments": {}, "requestor": "user"}]},
        {"role": "tool", "id": "1", "content": "Done", "requestor": "user", "error": False},
    ]
    result = read(RESULTS | {"simulations": [SIMULATION | {"messages": messages}]})
    assert result.message_tuples == [("user's tool call", "reboot({})"), ("user's tool result", "Done")]
    assert not result.trace.tool_calls


def test_tau2_voice_run_is_identical_from_index_and_simulation_file(read, tmp_path):
    ticks = [
        {"user_chunk": {"content": "H"}},
        {"user_chunk": {"content": "i"}},
        {"agent_chunk": {"content": "Hello"}},
    ]
    (tmp_path / "simulations").mkdir()
    (tmp_path / "simulations/s.json").write_text(json.dumps(SIMULATION | {"ticks": ticks}), encoding="utf-8")
    result = read(RESULTS | {"simulation_index": [{"id": "s"}]}, name="results.json")
    assert (result.message_tuples, result.score_tuples) == (GREETING_TUPLES, [("reward", 1.0, "judge", "")])
    assert ReadResult(tmp_path / "simulations/s.json").trace == result.trace


def test_atif_steps_include_tool_calls_results_images_and_subagents(read):
    image_block = {"type": "image", "source": {"media_type": "image/png", "path": "images/1.png"}}
    observation_results = [
        {"source_call_id": "1", "content": "7"},
        {"subagent_trajectory_ref": [{"trajectory_path": "sub.json"}]},
    ]
    steps = [
        {"source": "user", "message": [image_block], "timestamp": "2026-01-01T00:00:00Z"},
        {
            "source": "agent",
            "message": "",
            "reasoning_content": "Count.",
            "timestamp": "2026-01-01T00:00:09Z",
            "tool_calls": [{"tool_call_id": "1", "function_name": "count", "arguments": {}}],
            "observation": {"results": observation_results},
        },
    ]
    result = read({"schema_version": "ATIF-v1.8", "session_id": "s", "agent": {"name": "a"}, "steps": steps})
    assert result.message_tuples == [
        ("user", "[image: images/1.png]"),
        ("assistant", "count({})"),
        ("tool", "7"),
        ("tool", "[subagent run: sub.json]"),
    ]
    assert (result.trace.messages[1].thinking, result.trace.metadata["latency"]) == ("Count.", 9)
