"""Reader for MLflow traces (versions 2 and 3) and their assessments."""

from collections.abc import Iterator

from msgspec.structs import replace

from reviewer.formats.json_access import (
    JsonObject,
    as_dict,
    decode_nested_json,
    filter_dicts,
    get_first_value,
    get_nested,
    parse_cell,
    to_text,
)
from reviewer.formats.messages.parser import extract_conversation
from reviewer.formats.messages.spans import TelemetrySpan
from reviewer.formats.records import ImportedScore, ImportRecord, InputFile, map_rows
from reviewer.formats.vendors.normalization import (
    build_scores,
    convert_milliseconds_to_seconds,
    format_iso_timestamp,
    mark_as_corrections,
    parse_timestamp,
    parse_usage,
)
from reviewer.formats.vendors.otel_attributes import (
    build_model_span,
    parse_error_status,
    parse_span_kind,
    strip_library_metadata,
)
from reviewer.formats.vendors.span_grouping import (
    build_trace_from_spans,
    drop_empty_traces,
    normalize_hex_id,
    require_text,
)


def read_mlflow(input_file: InputFile) -> Iterator[ImportRecord]:
    """Yield the traces that have content, with feedback as scores and expectations as the reference."""
    return drop_empty_traces(map_rows(input_file.rows, _parse_row))


def _parse_row(row: JsonObject, location: str) -> Iterator[ImportRecord]:
    raw_traces = filter_dicts(row.get("traces")) or [as_dict(parse_cell(row.get("trace"))) or row]
    for raw_trace in raw_traces:
        # A dataframe without the full trace object has the same fields as columns.
        info = as_dict(get_first_value(raw_trace, "info", "trace_info")) or {
            name: parse_cell(raw_trace[name]) for name in raw_trace
        }
        spans = filter_dicts(get_nested(raw_trace, "data", "spans") or parse_cell(raw_trace.get("spans")))
        assessments = filter_dicts(info.get("assessments"))
        imported_trace = build_trace_from_spans(
            require_text(get_first_value(info, "trace_id", "request_id"), "trace_id"),
            map(_parse_span, spans),
            _build_trace_span(info, as_dict(raw_trace.get("data")), has_spans=bool(spans)),
            [
                score
                for assessment in _sort_assessments(assessments)
                for score in _parse_assessment(assessment)
            ],
        )
        yield replace(
            imported_trace,
            trace=replace(imported_trace.trace, reference=_extract_reference(assessments)),
            location=location,
        )


def _build_trace_span(info: JsonObject, data: JsonObject, has_spans: bool) -> TelemetrySpan:
    metadata = as_dict(get_first_value(info, "trace_metadata", "request_metadata"))
    duration_ms = get_first_value(info, "execution_duration_ms", "execution_time_ms", "execution_duration")
    # Previews are truncated, so they are used only if there are no spans.
    previews = {} if has_spans else info | data
    return TelemetrySpan(
        "",
        start_time=parse_timestamp(get_first_value(info, "request_time", "timestamp_ms")),
        input=get_first_value(previews, "request", "request_preview"),
        output=get_first_value(previews, "response", "response_preview"),
        error=parse_error_status(get_first_value(info, "state", "status"), None),
        standard_metadata={
            "conversation": metadata.get("mlflow.trace.session"),
            "latency": convert_milliseconds_to_seconds(duration_ms),
        },
        user_metadata=strip_library_metadata(metadata | as_dict(info.get("tags"))),
    )


def _parse_span(raw_span: JsonObject) -> TelemetrySpan:
    attributes = {
        name: decode_nested_json(value)
        for name, value in as_dict(decode_nested_json(raw_span.get("attributes"))).items()
    }
    status = as_dict(raw_span.get("status"))
    span_input, span_output = attributes.get("mlflow.spanInputs"), attributes.get("mlflow.spanOutputs")
    span = TelemetrySpan(
        normalize_hex_id(raw_span.get("span_id") or get_nested(raw_span, "context", "span_id")),
        normalize_hex_id(get_first_value(raw_span, "parent_span_id", "parent_id")),
        to_text(raw_span.get("name")),
        parse_span_kind(attributes.get("mlflow.spanType")),
        parse_timestamp(get_first_value(raw_span, "start_time_unix_nano", "start_time")),
        parse_timestamp(get_first_value(raw_span, "end_time_unix_nano", "end_time")),
        None if span_input == "null" else span_input,
        None if span_output == "null" else span_output,
        parse_error_status(
            status.get("code", raw_span.get("status_code")),
            status.get("message", raw_span.get("status_message")),
        ),
    )
    if span.kind != "model":
        return span
    chat_messages = extract_conversation(attributes.get("mlflow.chat.messages"))
    if chat_messages and chat_messages[-1].role == "assistant":
        span = replace(span, prompt=chat_messages[:-1], response=chat_messages[-1:])
    token_counts = attributes.get("mlflow.chat.tokenUsage") or get_nested(span_output, "usage")
    model = get_first_value(attributes, "mlflow.llm.model", "model") or get_nested(span_input, "model")
    cost = get_nested(attributes, "mlflow.llm.cost", "total_cost")
    return build_model_span(span, model, parse_usage(token_counts, cost), attributes.get("mlflow.chat.tools"))


def _sort_assessments(assessments: list[JsonObject]) -> list[JsonObject]:
    """Sort overridden assessments first, then by last update, so a source's latest valid one is used."""
    return sorted(
        assessments,
        key=lambda assessment: (
            assessment.get("valid") is not False,
            parse_timestamp(_get_update_time(assessment)) or 0,
        ),
    )


def _parse_assessment(assessment: JsonObject) -> list[ImportedScore]:
    if assessment.get("expectation") or assessment.get("issue"):
        return []
    feedback = as_dict(assessment.get("feedback"))
    error = feedback.get("error") or assessment.get("error")
    scores = build_scores(
        require_text(get_first_value(assessment, "assessment_name", "name"), "assessment_name"),
        feedback.get("value"),
        "human" if to_text(get_nested(assessment, "source", "source_type")).upper() == "HUMAN" else "judge",
        by=to_text(get_nested(assessment, "source", "source_id")),
        explanation=to_text(assessment.get("rationale")),
        error=to_text(get_first_value(as_dict(error), "error_message", "error_code") or error or None),
        at=format_iso_timestamp(_get_update_time(assessment)),
    )
    return mark_as_corrections(scores) if assessment.get("overrides") else scores


def _get_update_time(assessment: JsonObject) -> object:
    return get_first_value(
        assessment, "last_update_time", "last_update_time_ms", "create_time", "create_time_ms"
    )


def _extract_reference(assessments: list[JsonObject]) -> JsonObject | None:
    expectations = {}
    for assessment in _sort_assessments(assessments):
        if expectation := as_dict(assessment.get("expectation")):
            serialized_value = decode_nested_json(get_nested(expectation, "serialized_value", "value"))
            name = to_text(get_first_value(assessment, "assessment_name", "name"))
            expectations[name] = expectation.get("value", serialized_value)
    return expectations or None
