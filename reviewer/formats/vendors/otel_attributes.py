"""Parsers for OpenTelemetry span attributes and events in the GenAI and OpenInference conventions."""

from typing import Any

from msgspec.structs import replace

from reviewer.core.trace import Message
from reviewer.formats.json_access import (
    JsonObject,
    as_dict,
    as_list,
    decode_nested_json,
    filter_dicts,
    get_first_value,
    get_nested,
    parse_cell,
    to_text,
    unflatten_prefix,
)
from reviewer.formats.messages.parser import (
    extract_tools,
    get_final_output,
    parse_messages,
    parse_request_messages,
    parse_response_messages,
    prepend_system_message,
)
from reviewer.formats.messages.spans import SpanKind, TelemetrySpan
from reviewer.formats.records import ImportedScore
from reviewer.formats.vendors.normalization import build_scores, parse_fraction, parse_usage

type SpanEvent = tuple[str, JsonObject]  # (name, body or attributes)

_SPAN_KIND_BY_NAME: dict[str, SpanKind] = {
    **dict.fromkeys(("llm", "chat", "chat_model", "generation", "generate_content"), "model"),
    **dict.fromkeys(("completion", "text_completion", "responses"), "model"),
    **dict.fromkeys(("tool", "execute_tool"), "tool"),
    "evaluator": "evaluator",
    "guardrail": "guardrail",
}
_KIND_KEYS = ("openinference.span.kind", "gen_ai.operation.name", "traceloop.span.kind", "llm.request.type")
_INPUT_KEYS = (
    "input.value", "gen_ai.tool.call.arguments", "tool_arguments", "gcp.vertex.agent.tool_call_args",
    "traceloop.entity.input", "ai.toolCall.args",
)  # fmt: skip
_OUTPUT_KEYS = (
    "output.value", "gen_ai.tool.call.result", "tool_response", "gcp.vertex.agent.tool_response",
    "traceloop.entity.output", "ai.toolCall.result", "final_result",
)  # fmt: skip
_PROMPT_KEYS = (
    "gen_ai.input.messages",
    "gen_ai.prompt",
    "gcp.vertex.agent.llm_request",
    "ai.prompt.messages",
)
_RESPONSE_KEYS = (
    "gen_ai.output.messages",
    "gen_ai.completion",
    "gcp.vertex.agent.llm_response",
    "ai.response.text",
)
_INPUT_TOKEN_KEYS = ("gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens", "llm.token_count.prompt")
_OUTPUT_TOKEN_KEYS = (
    "gen_ai.usage.output_tokens",
    "gen_ai.usage.completion_tokens",
    "llm.token_count.completion",
)


def parse_span_kind(name: object) -> SpanKind:
    return _SPAN_KIND_BY_NAME.get(to_text(name).lower(), "other")


def apply_span_attributes(
    span: TelemetrySpan, attributes: JsonObject, events: list[SpanEvent]
) -> TelemetrySpan:
    """Return `span` with its fields populated from the flattened `attributes` and from `events`."""
    for name, body in events:
        if name.startswith(("gen_ai.content.", "gen_ai.client.")):
            attributes = attributes | body
    kind = _infer_span_kind(attributes, events)
    span = replace(
        span,
        kind=kind,
        name=to_text(get_first_value(attributes, "gen_ai.tool.name", "tool.name", "ai.toolCall.name"))
        or span.name,
        input=get_first_value(attributes, *_INPUT_KEYS),
        output=get_first_value(attributes, *_OUTPUT_KEYS),
        tool_call_id=to_text(get_first_value(attributes, "gen_ai.tool.call.id", "tool.id", "ai.toolCall.id")),
        standard_metadata={
            "conversation": get_first_value(attributes, "gen_ai.conversation.id", "session.id")
        },
        user_metadata=_extract_user_metadata(attributes),
    )
    if kind == "model":
        return _apply_model_attributes(span, attributes, events)
    if kind == "other" and span.input is None:
        return replace(
            span,
            input=get_first_value(attributes, *_PROMPT_KEYS),
            output=span.output or get_first_value(attributes, *_RESPONSE_KEYS),
        )
    return span


def build_model_span(
    span: TelemetrySpan, model: object, token_usage: dict[str, float], tools: Any = None
) -> TelemetrySpan:
    """Return `span` as a model call, parsing any missing messages from its input and output."""
    return replace(
        span,
        prompt=span.prompt or parse_request_messages(span.input),
        response=span.response or parse_response_messages(span.output),
        tools=tools or extract_tools(span.input),
        usage=token_usage,
        standard_metadata=span.standard_metadata | {"model": model},
    )


def parse_evaluation_events(events: list[SpanEvent]) -> list[ImportedScore]:
    """Return the judge scores in the `gen_ai.evaluation.result` events."""
    scores = []
    for result in (body for name, body in events if name == "gen_ai.evaluation.result"):
        score_value = result.get("gen_ai.evaluation.score.value")
        scores += build_scores(
            to_text(result.get("gen_ai.evaluation.name")) or "evaluation",
            result.get("gen_ai.evaluation.score.label", score_value),
            "judge",
            score=parse_fraction(score_value),
            explanation=to_text(result.get("gen_ai.evaluation.explanation")),
            error=to_text(result.get("error.type")),
        )
    return scores


def parse_error_status(code: object, message: object) -> str:
    """Return the error text if the status `code` (a number or a name) is an error, or else ""."""
    return (to_text(message) or "error") if code == 2 or to_text(code).upper().endswith("ERROR") else ""


def strip_library_metadata(user_metadata: object) -> JsonObject:
    """Return `user_metadata` without the keys that tracing libraries add."""
    library_prefixes = (
        "ls_",
        "langgraph_",
        "checkpoint_",
        "langsmith_",
        "langchain_",
        "mlflow.",
        "langfuse",
        "_",
    )
    library_keys = ("resourceAttributes", "scope", "attributes", "usage_metadata")
    return {
        name: value
        for name, value in as_dict(parse_cell(user_metadata)).items()
        if name.partition(".")[0] not in library_keys and not name.lower().startswith(library_prefixes)
    }


def _infer_span_kind(attributes: JsonObject, events: list[SpanEvent]) -> SpanKind:
    if kind_name := get_first_value(attributes, *_KIND_KEYS):
        return parse_span_kind(kind_name)
    if get_first_value(attributes, "gen_ai.tool.name", "ai.toolCall.name"):
        return "tool"
    model_call_keys = (
        "gen_ai.request.model",
        "gen_ai.prompt.0.role",
        "llm.input_messages.0.message.role",
        *_PROMPT_KEYS,
    )
    return (
        "model"
        if get_first_value(attributes, *model_call_keys) or any(_extract_event_messages(events))
        else "other"
    )


def _extract_user_metadata(attributes: JsonObject) -> JsonObject:
    metadata = unflatten_prefix(attributes, "metadata") or unflatten_prefix(
        attributes, "traceloop.association.properties"
    )
    return strip_library_metadata(metadata)


def _apply_model_attributes(
    span: TelemetrySpan, attributes: JsonObject, events: list[SpanEvent]
) -> TelemetrySpan:
    attribute_events = [
        (to_text(event.get("event.name")), event)
        for event in filter_dicts(decode_nested_json(attributes.get("events")))
    ]
    prompt_entries, choice_entries = _extract_event_messages(events + attribute_events)
    prompt = _parse_openinference_messages(attributes, "llm.input_messages") or parse_messages(prompt_entries)
    prompt = prompt or parse_request_messages(_unflatten_first_prefix(attributes, _PROMPT_KEYS) or span.input)
    response = _parse_openinference_messages(attributes, "llm.output_messages") or parse_messages(
        choice_entries[:1]
    )
    response = response or parse_response_messages(_unflatten_first_prefix(attributes, _RESPONSE_KEYS))
    if tool_calls := decode_nested_json(attributes.get("ai.response.toolCalls")):
        response = parse_messages(
            {"role": "assistant", "content": get_final_output(response), "tool_calls": tool_calls}
        )
    system = parse_cell(attributes.get("gen_ai.system_instructions"))
    token_counts = {
        "input": get_first_value(attributes, *_INPUT_TOKEN_KEYS),
        "output": get_first_value(attributes, *_OUTPUT_TOKEN_KEYS),
    }
    tools = [
        decode_nested_json(get_nested(tool, "tool", "json_schema"))
        for tool in as_list(unflatten_prefix(attributes, "llm.tools"))
    ]
    return build_model_span(
        replace(span, prompt=prepend_system_message(system, prompt), response=response),
        get_first_value(attributes, "gen_ai.response.model", "gen_ai.request.model", "llm.model_name"),
        parse_usage(
            token_counts, get_first_value(attributes, "llm.cost.total", "gen_ai.usage.cost", "operation.cost")
        ),
        tools
        or parse_cell(
            _unflatten_first_prefix(attributes, ("gen_ai.tool.definitions", "llm.request.functions"))
        ),
    )


def _unflatten_first_prefix(attributes: JsonObject, prefixes: tuple[str, ...]) -> Any:
    return next(filter(None, (unflatten_prefix(attributes, prefix) for prefix in prefixes)), None)


def _parse_openinference_messages(attributes: JsonObject, prefix: str) -> tuple[Message, ...]:
    entries = []
    for wrapper in filter_dicts(unflatten_prefix(attributes, prefix)):
        entry = {"role": "user" if "input" in prefix else "assistant", **as_dict(wrapper.get("message"))}
        entry["contents"] = [_parse_content_part(part) for part in filter_dicts(entry.get("contents"))]
        entry["tool_calls"] = [call.get("tool_call") for call in filter_dicts(entry.get("tool_calls"))]
        if name := entry.get("function_call_name"):
            entry["function_call"] = {"name": name, "arguments": entry.get("function_call_arguments_json")}
        entries.append(entry)
    return parse_messages(entries)


def _parse_content_part(part: JsonObject) -> JsonObject:
    block = as_dict(part.get("message_content"))
    image = get_nested(block, "image", "image") or block.get("image")
    return {"type": "image", "image": image} if image else block


def _extract_event_messages(events: list[SpanEvent]) -> tuple[list[JsonObject], list[JsonObject]]:
    """Return the prompt messages and the choices, which conventions up to 1.36 log as one event each."""
    prompt_entries, choice_entries = [], []
    for name, body in events:
        if name == "gen_ai.choice":
            message = decode_nested_json(body.get("message", body.get("content")))
            choice_entries.append({"role": "assistant", **(as_dict(message) or {"content": message})})
        elif name.startswith("gen_ai.") and name.endswith(".message"):
            prompt_entries.append({"role": name.split(".")[1], **body})
    return _filter_nonempty_entries(prompt_entries), _filter_nonempty_entries(choice_entries)


def _filter_nonempty_entries(entries: list[JsonObject]) -> list[JsonObject]:
    return [entry for entry in entries if entry.get("content") or entry.get("tool_calls")]
