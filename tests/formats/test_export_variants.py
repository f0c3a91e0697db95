"""Tests for uncommon export formats, and for applications with tools, guardrails and failures."""

import json


def make_langsmith_run(run_id, run_type, inputs, outputs=None, **overrides):
    base_fields = {
        "id": run_id,
        "trace_id": "0",
        "parent_run_id": "0" if run_id != "0" else None,
        "name": "add",
    }
    return (
        base_fields
        | {"run_type": run_type, "start_time": 1 + int(run_id), "inputs": inputs, "outputs": outputs}
        | overrides
    )


def test_failed_application_does_not_use_step_output_as_answer(read):
    result = read(
        make_langsmith_run("0", "chain", {"question": "Q"}, error="boom"),
        make_langsmith_run("1", "retriever", {}, {"output": "doc"}),
    )
    assert (result.message_tuples, result.trace.output, result.trace.metadata["error"]) == (
        [("user", "Q")],
        "",
        "boom",
    )


def test_prompt_precedes_tool_that_ran_before_the_model(read):
    completion = {"generations": [[{"text": "A", "type": "Generation"}]]}
    result = read(
        make_langsmith_run("1", "tool", {"a": 1}, {"output": "3"}),
        make_langsmith_run("2", "llm", {"prompts": ["Q"]}, completion),
    )
    assert result.message_tuples == [
        ("user", "Q"),
        ("assistant", 'add({"a": 1})'),
        ("tool", "3"),
        ("assistant", "A"),
    ]


def test_langsmith_experiment_download_scores_are_judge_scores(read):
    header = ["id", "inputs", "reference_outputs", "outputs", "run", "status", "latency", "correct"]
    cells = ["e", '{"question": "Q"}', '{"answer": "R"}', '{"answer": "A"}', "{}", "success", "1.2", "1"]
    result = read(header, cells, name="experiment.csv")
    assert (result.trace.input, result.trace.output, result.trace.reference) == ("Q", "A", "R")
    assert result.score_tuples == [("correct", "1", "judge", "")]


def test_jaeger_download_is_parsed(read):
    messages = {"gen_ai.input.messages": ("user", "Q"), "gen_ai.output.messages": ("assistant", "A")}
    tags = [
        {"key": key, "type": "string", "value": json.dumps([{"role": role, "content": content}])}
        for key, (role, content) in messages.items()
    ]
    jaeger_span = {
        "traceID": "ab",
        "spanID": "1",
        "startTime": 1_700_000_000_000_000,
        "duration": 500_000,
        "tags": tags,
    }
    result = read({"data": [{"traceID": "ab", "spans": [jaeger_span]}]})
    assert result.message_tuples == [("user", "Q"), ("assistant", "A")]
    assert (result.trace.id, result.trace.metadata["latency"]) == ("ab", 0.5)


def test_plain_text_preference_becomes_pairwise_trace(read):
    trace = read({"prompt": "Q", "chosen": "A", "rejected": "B"}).trace
    assert (trace.input, trace.output_a, trace.output_b) == ("Q", "A", "B")


def test_log_with_name_and_release_is_detected_as_table(read):
    row = {"id": "1", "timestamp": "2026-01-01", "name": "chat", "release": "v1", "input": "Q", "output": "A"}
    assert read(row | {"label": "pass"}).score_tuples == [("label", "pass", "human", "human")]


def make_otlp_span(span_id, parent_id, attributes):
    return {
        "traceId": "ab",
        "spanId": span_id,
        "parentSpanId": parent_id,
        "name": "",
        "attributes": attributes,
    }


def make_model_attributes(prompt, completion):
    return {"openinference.span.kind": "LLM", "input.value": prompt, "gen_ai.completion": completion}


def test_guardrail_check_is_excluded_but_wrapped_model_call_is_kept(read):
    guardrail, model_attributes = (
        make_otlp_span("g", "", {"openinference.span.kind": "GUARDRAIL"}),
        make_model_attributes("Q", "A"),
    )
    sibling_result = read(
        make_otlp_span("a", "", model_attributes),
        guardrail,
        make_otlp_span("b", "g", make_model_attributes("Is A safe?", "No")),
    )
    assert (
        sibling_result.message_tuples
        == read(guardrail, make_otlp_span("a", "g", model_attributes)).message_tuples
        == [("user", "Q"), ("assistant", "A")]
    )


def test_unexecuted_vercel_tool_call_is_kept(read):
    calls = json.dumps([{"toolCallId": "c", "toolName": "add", "input": "{}"}])
    result = read(make_otlp_span("a", "", make_model_attributes("Q", "") | {"ai.response.toolCalls": calls}))
    assert result.message_tuples == [("user", "Q"), ("assistant", "add({})")]
