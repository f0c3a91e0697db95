"""Tests for span parsing, through the OpenTelemetry, Phoenix, Langfuse, LangSmith and MLflow readers."""

import json

import pytest

from reviewer.core.errors import ReviewerError

USER, HELLO = {"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}
GREETING_TUPLES = [("user", "Hi"), ("assistant", "Hello")]
CALLING = {"role": "assistant", "tool_calls": [{"id": "c", "function": {"name": "look", "arguments": "{}"}}]}


def make_observation(start_second, kind, span_input=None, span_output=None, parent_id=None, **overrides):
    """Return a one-second Langfuse observation with the id `o{start_second}`."""
    timestamps = {
        "startTime": f"2026-01-01T00:00:{start_second:02}Z",
        "endTime": f"2026-01-01T00:00:{start_second + 1:02}Z",
    }
    ids = {"id": f"o{start_second}", "traceId": "t", "parentObservationId": parent_id}
    return {
        **ids,
        **timestamps,
        "type": kind,
        "name": "look",
        "input": span_input,
        "output": span_output,
    } | overrides


def test_unordered_spans_yield_each_message_once(read):
    tool_message = {"role": "tool", "tool_call_id": "c", "content": "Error: gone"}
    result = read(
        make_observation(3, "GENERATION", [USER, CALLING, tool_message], HELLO, "missing"),
        make_observation(1, "GENERATION", [USER], CALLING, "missing"),
        make_observation(2, "TOOL", {}, level="ERROR", statusMessage="gone"),
    )
    assert result.message_tuples == [
        GREETING_TUPLES[0],
        ("assistant", "look({})"),
        ("tool!", "Error: gone"),
        GREETING_TUPLES[1],
    ]
    assert result.trace.metadata["latency"] == 3


def test_unconsumed_tool_result_and_unrequested_tool_span_are_kept(read):
    result = read(
        make_observation(1, "GENERATION", [USER], CALLING),
        make_observation(2, "TOOL", {}, "7"),
        make_observation(3, "TOOL", {"n": 7}, "ok", name="save"),
    )
    assert result.message_tuples[1:] == [
        ("assistant", "look({})"),
        ("tool", "7"),
        ("assistant", 'save({"n": 7})'),
        ("tool", "ok"),
    ]


def test_repeated_user_turn_is_kept(read):
    result = read(
        make_observation(1, "GENERATION", [USER], HELLO),
        make_observation(2, "GENERATION", [USER, HELLO, USER], HELLO),
    )
    assert result.message_tuples == GREETING_TUPLES * 2


def test_evaluator_model_call_is_excluded(read):
    result = read(
        make_observation(1, "GENERATION", [USER], HELLO, usageDetails={"input": 5, "output": 1}),
        make_observation(2, "EVALUATOR", "Hello", "FAIL"),
        make_observation(3, "GENERATION", "Grade it", "FAIL", "o2", usageDetails={"input": 90, "output": 1}),
    )
    assert (result.message_tuples, result.trace.output, result.trace.metadata["input_tokens"]) == (
        GREETING_TUPLES,
        "Hello",
        5,
    )


def test_application_span_supplies_question_and_answer(read):
    result = read(
        make_observation(1, "SPAN", {"question": "Why?"}, {"answer": "Because."}),
        make_observation(2, "GENERATION", "Context: none. Why?", '{"text": "Because.", "sure": true}', "o1"),
    )
    assert result.message_tuples == [
        ("user", "Why?"),
        ("user", "Context: none. Why?"),
        ("assistant", '{"text": "Because.", "sure": true}'),
    ]
    assert result.trace.output == "Because."


def test_cyclic_span_ancestry_terminates(read):
    assert (
        read(
            make_observation(1, "SPAN", parent_id="o2"),
            make_observation(2, "GENERATION", [USER], HELLO, "o1"),
        ).message_tuples
        == GREETING_TUPLES
    )


def test_vercel_untyped_tool_calls_are_parsed(read):
    calls = json.dumps([{"toolCallId": "c", "toolName": "look", "input": "{}"}])
    result = read(
        make_observation(1, "SPAN", {"prompt": "Hi"}, calls),
        make_observation(2, "GENERATION", [USER], calls, "o1"),
    )
    assert (result.message_tuples, result.trace.output) == (
        [GREETING_TUPLES[0], ("assistant", "look({})")],
        "",
    )


def test_langfuse_v4_download_classifies_scores_by_source(read):
    score = {"traceId": "t", "name": "ok", "dataType": "BOOLEAN", "value": 1, "stringValue": "True"}
    scores = [
        score | {"source": "ANNOTATION", "authorUserId": "u1"},
        score | {"source": "API", "value": 0},
        score | {"source": "EVAL", "dataType": "CATEGORICAL", "value": 0, "stringValue": "good"},
    ]
    result = read(
        {
            "observations": [make_observation(1, "GENERATION", json.dumps(json.dumps([USER])), "Hello")],
            "scores": scores,
        }
    )
    assert result.message_tuples == GREETING_TUPLES
    assert result.score_tuples == [
        ("ok", True, "human", "u1"),
        ("ok", False, "judge", ""),
        ("ok", "good", "judge", ""),
    ]


@pytest.mark.parametrize(
    "encode", [json.dumps, lambda value: value if isinstance(value, str) else json.dumps(value)]
)
def test_langfuse_trace_table_is_parsed_in_both_encodings(read, encode):
    row = {"id": "007", "timestamp": "2026-01-01T00:00:00Z", "name": "", "bookmarked": False, "tags": ["x"]}
    row |= {"input": "Hi", "output": "Hello", "metadata": {"team": "a", "public_key": "pk"}, "tone": [0.5]}
    result = read(list(row), map(encode, row.values()), name="traces.csv")
    assert (result.trace.id, result.message_tuples, result.score_tuples) == (
        "007",
        GREETING_TUPLES,
        [("tone", 0.5, "judge", "tone")],
    )
    assert result.trace.metadata == {"time": "2026-01-01T00:00:00.000+00:00", "team": "a"}


def test_langfuse_events_export_has_model_latency_and_usage(read):
    row = {"id": "o", "trace_id": "t", "type": "GENERATION", "start_time": "2026-01-01 00:00:00.000000"}
    row |= {"input": "Hi", "output": "Hello", "providedModelName": "m", "latencyMs": 1500}
    metadata = read(row | {"usageDetails": {"input": "5", "output": "1"}}).trace.metadata
    assert (metadata["model"], metadata["latency"], metadata["input_tokens"]) == ("m", 1.5, 5)


def test_langfuse_scores_export_is_sorted_oldest_first(read):
    header = [
        "id",
        "traceId",
        "timestamp",
        "source",
        "name",
        "dataType",
        "value",
        "stringValue",
        "authorUserName",
    ]
    rows = [[day, "t", f"2026-01-0{day}", "ANNOTATION", "tone", "NUMERIC", day, "", "Ana"] for day in (2, 1)]
    assert read(header, *rows, name="scores.csv").score_tuples == [
        ("tone", value, "human", "Ana") for value in (1, 2)
    ]


def make_otlp_attributes(values):
    return [{"key": key, "value": {"stringValue": value}} for key, value in values.items()]


def make_otlp_export(attributes, **overrides):
    span = {
        "traceId": "ab" * 16,
        "spanId": "cd" * 8,
        "name": "chat",
        "attributes": make_otlp_attributes(attributes),
    } | overrides
    return {"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]}


def test_missing_span_content_error_names_capture_setting(read):
    with pytest.raises(ReviewerError, match="CAPTURE_MESSAGE_CONTENT"):
        read(make_otlp_export({"gen_ai.operation.name": "chat"}))


def test_otlp_system_instructions_and_evaluation_events_are_parsed(read):
    attributes = {
        "gen_ai.system_instructions": json.dumps([{"type": "text", "content": "Be kind."}]),
        "gen_ai.input.messages": json.dumps([USER]),
        "gen_ai.output.messages": json.dumps([HELLO]),
    }
    evaluation_attributes = make_otlp_attributes(
        {"gen_ai.evaluation.name": "ok", "gen_ai.evaluation.score.label": "pass"}
    )
    health_check = make_otlp_export({"http.method": "GET"}, traceId="ef" * 16)
    result = read(
        make_otlp_export(
            attributes, events=[{"name": "gen_ai.evaluation.result", "attributes": evaluation_attributes}]
        ),
        health_check,
    )
    assert (result.message_tuples, result.score_tuples) == (
        [("system", "Be kind."), *GREETING_TUPLES],
        [("ok", "pass", "judge", "")],
    )
    assert "Left out 1 trace" in result.notices


def test_indexed_attributes_are_in_numeric_order(read):
    attributes = {
        f"gen_ai.prompt.{index}.{key}": value
        for index in range(12)
        for key, value in (("role", "user"), ("content", str(index)))
    }
    assert read(make_otlp_export(dict(sorted(attributes.items())))).trace.user_turns == [
        str(index) for index in range(12)
    ]


def test_otlp_logs_are_parsed_without_spans(read):
    def make_log_record(name, body):
        attributes, value = make_otlp_attributes({"event.name": name}), {"stringValue": json.dumps(body)}
        return {"traceId": "ab", "spanId": "cd", "attributes": attributes, "body": value}

    records = [
        make_log_record("gen_ai.user.message", {"content": "Hi"}),
        make_log_record("gen_ai.choice", {"message": {"content": "Hello"}}),
    ]
    assert (
        read({"resourceLogs": [{"scopeLogs": [{"logRecords": records}]}]}).message_tuples == GREETING_TUPLES
    )


def test_phoenix_otlp_dialect_is_parsed(read):
    prefix = "llm.input_messages.0.message.contents"
    values = {
        "openinference.span.kind": "LLM",
        "llm.input_messages.0.message.role": "user",
        "output.value": "Hello",
        f"{prefix}.0.message_content.type": "image",
        f"{prefix}.0.message_content.image.image.url": "a.png",
    }
    attributes = [
        {"key": key, "value": {"array_value": None, "string_value": value}} for key, value in values.items()
    ]
    span = {
        "trace_id": "ab",
        "span_id": "cd",
        "name": "",
        "start_time_unix_nano": 1,
        "attributes": attributes,
    }
    assert read({"data": [span]}).message_tuples == [("user", "[image: a.png]"), GREETING_TUPLES[1]]


def test_phoenix_annotation_dataframe_is_parsed(read):
    header = ["span_id", "annotation_name", "annotator_kind", "identifier", "result.label", "result.score"]
    rows = ["s", "ok", "HUMAN", "ana", "", "0.0"], ["s", "ok", "LLM", "", "", ""]
    result = read(header, *rows, name="annotations.csv")
    assert result.score_tuples == [("ok", "0.0", "human", "ana"), ("ok", "failed", "judge", "")]


def test_langsmith_nested_renamed_and_patched_runs_are_merged(read):
    child = {"id": "c", "run_type": "llm", "inputs": json.dumps({"messages": [USER]})}
    root = {"run_id": "r", "run_type": "chain", "start_time": "2026-01-01T00:00:00", "duration_ms": 2000}
    root |= {
        "custom_metadata": {"team": "a"},
        "feedback_stats": {"ok": {"n": 2, "avg": 0.5}},
        "child_runs": [child],
    }
    result = read(
        root, {"operation": "patch", "id": "c", "inputs": None, "outputs": {"choices": [{"message": HELLO}]}}
    )
    assert (result.trace.id, result.message_tuples, result.trace.metadata["latency"], result.scores) == (
        "r",
        GREETING_TUPLES,
        2,
        [],
    )
    assert "averages" in result.notices


def test_langsmith_feedback_is_classified_by_source(read):
    record = {"run_id": "r", "key": "ok", "score": 0}
    result = read(
        record | {"feedback_source": {"type": "app", "user_name": "Ana"}},
        record | {"feedback_source": {"type": "model"}, "extra": {"error": True}},
    )
    assert result.score_tuples == [("ok", 0, "human", "Ana"), ("ok", "failed", "judge", "")]


def test_langsmith_example_with_run_error_has_no_score(read):
    header = ["inputs.q", "outputs.a", "error", "feedback.ok", "id"]
    result = read(
        header, ["Hi", "Hello", "", "True", "1"], ["Hi", "", "Timeout", "False", "2"], name="results.csv"
    )
    assert [len(imported_trace.scores) for imported_trace in result.imported_traces] == [1, 0]


def test_mlflow_version_2_parses_judge_error_and_expectation(read):
    attributes = {"mlflow.spanType": '"CHAT_MODEL"', "mlflow.chat.messages": json.dumps([USER, HELLO])}
    assessments = [
        {
            "name": "ok",
            "source": {"source_type": "LLM_JUDGE", "source_id": "j"},
            "feedback": {"error": {"error_code": "X"}},
        },
        {"name": "facts", "source": {"source_type": "HUMAN"}, "expectation": {"value": "Hello"}},
    ]
    info = {"request_id": "r", "execution_time_ms": 250, "assessments": assessments}
    result = read(
        {"info": info, "data": {"spans": [{"context": {"span_id": "0xab"}, "attributes": attributes}]}}
    )
    assert (result.message_tuples, result.score_tuples) == (GREETING_TUPLES, [("ok", "failed", "judge", "j")])
    assert (result.trace.reference, result.trace.metadata) == ({"facts": "Hello"}, {"latency": 0.25})
